#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "passes/runtime/child_process.h"
#include "passes/tune/accuracy.h"

namespace onnxopt::tune {

/// How often each rule fired, and the figures of the report, by name.
using Counts = std::map<std::string, double>;

struct Build {
  OperatorCounts operators = {};
  Counts counts = {};
  uint64_t bytes = 0;
};

/// A process that makes one candidate exactly as the plain command would, and keeps it until it is
/// saved or dropped. It inherits the loaded model, and can crash or be stopped at any point.
///
/// Its methods throw what the process threw, or Error if it died.
class Worker {
 public:
  /// `progress` is called several times a second while a method waits, and may throw to give up.
  Worker(std::unique_ptr<Model>& model, const std::filesystem::path& output,
         const OptimizeOptions& options, const AccuracyCheck& check, measure::Progress progress);
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  /// Comes first. It writes a copy to `file`, unless that is empty.
  Build build(const std::filesystem::path& file);
  /// Of that copy.
  Accuracy judge();
  /// Writes the output, and returns the run's warnings.
  std::vector<std::string> save();

 private:
  template <typename Read>
  auto ask(uint8_t request, std::string_view argument, Read read);

  measure::Progress progress_;
  ChildProcess process_;
  /// Of the process and whatever it starts, or 0 once it has ended.
  pid_t group_ = 0;
};

}  // namespace onnxopt::tune
