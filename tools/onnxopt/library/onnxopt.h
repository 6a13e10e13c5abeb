#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

// The installed interface, as <onnxopt/onnxopt.h>. It shows nothing of the IR, which is free to
// change.

namespace onnxopt {

/// Each field means what the flag of the same name does.
struct OptimizeSettings {
  std::vector<std::string> passes = {"default"};
  std::vector<std::string> skipPasses = {};
  std::vector<std::string> keepOutputs = {};
  std::vector<std::string> keepNodes = {};
  std::map<std::string, int64_t> setDim = {};
  bool freezeInitializers = false;
  bool requireData = false;
  bool verify = false;
  std::vector<std::filesystem::path> inputs = {};
  unsigned threads = 0;
  /// Any option that shapes the result, and --config, --dry-run and --threads, as words of the
  /// command line: {"--precision", "int8", "--max-error=0.02"}. Each replaces its field above.
  std::vector<std::string> flags = {};
};

struct OptimizeSummary {
  uint64_t nodesBefore = 0;
  uint64_t nodesAfter = 0;
  uint64_t bytesBefore = 0;
  uint64_t bytesAfter = 0;
  std::vector<std::string> warnings = {};
  /// What `--report` would write.
  std::string reportJson = {};
};

/// Does what `onnxopt input output` does. On failure it has written nothing, and throws a
/// std::runtime_error that names the cause.
OptimizeSummary optimize(const std::filesystem::path& input, const std::filesystem::path& output,
                         const OptimizeSettings& settings = {});

}  // namespace onnxopt
