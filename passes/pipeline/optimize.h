#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "ir/census.h"
#include "ir/io/save.h"
#include "ir/support/error.h"
#include "passes/framework/options.h"
#include "passes/framework/pass.h"
#include "passes/surgery/interface_edits.h"
#include "passes/verify/verify.h"

// The whole job: transform, compare, save.

namespace onnxopt {

/// The runtime that the saved weights are laid out for.
enum class Target : uint8_t { Any, OnnxRuntimeCpu };

struct Report;

struct OptimizeOptions {
  surgery::InterfaceEdits edits = {};
  /// The version of the default domain to convert to before the passes run.
  std::optional<int64_t> opset = {};
  PassOptions passes = {};
  SaveOptions save = {};
  Target target = Target::Any;
  /// Whether unavailable external data is an error, and not a warning.
  bool requireData = false;
  /// Whether to compare the result with the original before writing it, even if it is exact.
  bool verify = false;
  /// What must match. How the models are run is in `passes`.
  VerifyOptions comparison = {};
  /// Optional. Gets the finished report while the older output still stands, which it also does
  /// afterwards if this throws.
  std::function<void(const Report&)> beforeCommit = {};
};

struct Report {
  std::filesystem::path input;
  std::filesystem::path output;
  /// Whether an edit or a pass did anything.
  bool changed = false;
  /// False for a dry run, and if verification fails.
  bool written = false;
  OperatorCounts operatorsBefore = {};
  OperatorCounts operatorsAfter = {};
  uint64_t bytesBefore = 0;
  /// The input's unavailable data files, as it spells them.
  std::vector<std::string> missingData = {};
  /// With the notes and warnings of the other steps as well.
  PassReport passes = {};
  std::optional<Verdict> verdict = {};
  SaveResult saved = {};
  double seconds = 0;
};

/// The result differs from the original, or the two could not be compared.
class NotVerified : public Error {
 public:
  /// `report` has a verdict. Where no model was optimized, it has nothing else.
  NotVerified(const std::string& message, const Report& report)
      : Error(message), report_(std::make_shared<const Report>(report)) {}
  const Report& report() const { return *report_; }

 private:
  // Copying an exception must not throw.
  std::shared_ptr<const Report> report_;
};

/// Why `verdict` did not pass, where the models part and what avoids it, in one line.
std::string explanationOf(const Verdict& verdict);

/// Turns a freshly loaded model into the result, and compares that where the options ask for it.
Report makeResult(std::unique_ptr<Model>& model, const std::filesystem::path& output,
                  const OptimizeOptions& options);

/// makeResult, and then saveResult. If it throws, nothing was written.
Report optimizeModel(std::unique_ptr<Model>& model, const std::filesystem::path& output,
                     const OptimizeOptions& options);

Report optimizeFile(const std::filesystem::path& input, const std::filesystem::path& output,
                    const OptimizeOptions& options);

/// The innermost folder above `path` that exists, or the file that stands in its place.
std::filesystem::path nearestExistingParent(const std::filesystem::path& path);

}  // namespace onnxopt
