#include <absl/strings/str_split.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>

#include "tests/support/scratch.h"

namespace onnxopt::testing {
namespace {

/// A file may include those of its own layer and of earlier ones. The longest prefix counts.
const std::vector<std::vector<std::string_view>> kLayers = {
    {"ir/support/"},
    {"ir/tensor/"},
    {"ir/"},
    {"ir/shape/", "ir/io/"},
    {"ir/opset/", "ir/builder/"},
    {"passes/runtime/"},
    {"passes/eval/", "passes/measure/"},
    {"passes/framework/", "passes/verify/"},
    {"passes/consumers/"},
    {"passes/*/"},
    {"passes/", "passes/pipeline/", "passes/inspect/"},
    {"passes/tune/"},
    {"tools/"},
};

size_t layerOf(std::string_view path) {
  const bool isFeature = path.starts_with("passes/") && std::ranges::count(path, '/') > 1;
  std::pair<size_t, size_t> best;
  for (size_t layer = 0; layer < kLayers.size(); ++layer) {
    for (const std::string_view prefix : kLayers[layer]) {
      if (path.starts_with(prefix) || (isFeature && prefix == "passes/*/"))
        best = std::max(best, {prefix.size(), layer});
    }
  }
  return best.second;
}

TEST_CASE("includes point one way, and only passes/runtime sees ONNX Runtime", "[layers]") {
  size_t includes = 0;
  for (const char* root : {"ir", "passes", "tools/onnxopt"}) {
    for (const auto& entry : std::filesystem::recursive_directory_iterator(root)) {
      if (!entry.is_regular_file()) continue;
      const std::string path = entry.path();
      const std::string text = readFile(path);
      for (const std::string_view line : absl::StrSplit(text, '\n')) {
        INFO(path << ": " << line);
        if (line.starts_with("#include <onnxruntime")) CHECK(path.starts_with("passes/runtime/"));
        // Everything else runs a model through measure::Runner.
        if (line.ends_with("/isolated_session.h\"") || line.ends_with("/repeatable_loading.h\""))
          CHECK((path.starts_with("passes/runtime/") || path.starts_with("passes/measure/")));
        if (constexpr std::string_view kOpening = "#include \""; line.starts_with(kOpening)) {
          CHECK(layerOf(line.substr(kOpening.size())) <= layerOf(path));
          ++includes;
        }
      }
    }
  }
  CHECK(includes > 0);
}

}  // namespace
}  // namespace onnxopt::testing
