#include "passes/framework/unknown_operators.h"

#include <fmt/format.h>

#include "ir/census.h"
#include "ir/support/error.h"
#include "ir/support/suggest.h"
#include "passes/framework/rule.h"

namespace onnxopt {

bool isUnknownOperator(std::string_view type) {
  return findOp(type) == Op::Opaque && type != "SimplifiedLayerNormalization";
}

std::string complaintAboutOperator(std::string_view type) {
  std::vector<std::string> known;
  for (const Op op : opsWhere(isStandard)) known.emplace_back(nameOf(op));
  return fmt::format("ONNX has no operator {}{}", quote(type), suggestion(type, known));
}

std::vector<std::string> unknownOperatorWarnings(const Model& model) {
  constexpr size_t kMostWarnings = 10;
  std::vector<std::string> warnings;
  if (model.opset() > kNewestOpset) return warnings;
  for (const auto& [type, count] : countOperators(model)) {
    const bool hasOtherDomain = type.find("::") != std::string::npos;
    if (hasOtherDomain || !isUnknownOperator(type)) continue;
    warnings.push_back(
        fmt::format("ONNX has no operator {}, which {} in its domain, so runtimes may refuse the "
                    "model; --rules "
                    "can replace it",
                    quote(type), count == 1 ? "1 node uses" : fmt::format("{} nodes use", count)));
    if (warnings.size() == kMostWarnings) break;
  }
  return warnings;
}

}  // namespace onnxopt
