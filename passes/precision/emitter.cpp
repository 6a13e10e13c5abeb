#include "passes/precision/emitter.h"

#include <fmt/format.h>

#include "ir/support/error.h"

namespace onnxopt::precision {
namespace {

/// "'a', 'b' and 3 more"
std::string listOf(std::span<const std::string> names, size_t most) {
  std::string text;
  for (size_t i = 0; i < names.size(); ++i) {
    if (i == most) return fmt::format("{} and {} more", text, names.size() - most);
    text += (i > 0 ? ", " : "") + quote(names[i]);
  }
  return text;
}

}  // namespace

void requireOpset(const Model& model, int64_t opset, std::string_view precision) {
  if (model.opset() >= opset) return;
  throw UsageError(
      fmt::format("--precision {} needs opset {}, and the model has {}; add --opset {}", precision,
                  opset, model.opset(), opset));
}

void warnOfUnusableWeights(std::span<const Value* const> weights, PassReport& report) {
  for (const bool missing : {true, false}) {
    std::vector<std::string> names;
    for (const Value* weight : weights) {
      if (weight->constant()->isMissing() == missing) names.push_back(weight->name);
    }
    if (names.empty()) continue;
    report.warnings.push_back(fmt::format("weights stay in float because their data is {}: {}",
                                          missing ? "missing" : "not finite", listOf(names, 3)));
  }
}

}  // namespace onnxopt::precision
