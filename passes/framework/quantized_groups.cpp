#include "passes/framework/quantized_groups.h"

#include <algorithm>

#include "ir/ops/operands.h"
#include "passes/framework/match.h"

namespace onnxopt {
namespace {

// These two see pinned nodes too, as a runtime does.
bool quantizes(const Node& node) {
  return node.opName().op == op::QuantizeLinear || node.opName().op == op::ContribQuantizeLinear;
}
bool dequantizes(const Node& node) {
  return node.opName().op == op::DequantizeLinear ||
         node.opName().op == op::ContribDequantizeLinear;
}

/// Some quantizers write a Cast and a Mul in place of DequantizeLinear. Zero points are not
/// weights.
bool widensQuantizedWeight(const Node& cast) {
  constexpr int64_t kLeastWeightElements = 16;
  const DType from = cast.input(0)->dtype();
  const auto dims = staticShapeOf(cast.input(0));
  return from != DType::Bool && bitWidth(from) > 0 && bitWidth(from) <= 8 &&
         bitWidth(cast.output()->dtype()) > 8 && dims && dims->size() >= 2 &&
         elementCountOf(*dims) >= kLeastWeightElements;
}

}  // namespace

bool isDequantized(const Value* value) {
  return value != nullptr && value->producer() != nullptr && dequantizes(*value->producer());
}

bool isInQuantizedGroup(const Node& node) {
  const auto operands = node.operands().first(std::min<size_t>(node.inputCount(), 3));
  if (std::ranges::none_of(operands, isDequantized, &Use::value)) return false;
  return isLayer(node.op()) || mayBeReadBy(node.output(), quantizes);
}

bool marksQuantization(const Node& node) {
  if (node.output() == nullptr) return false;
  if (quantizes(node)) return std::ranges::any_of(node.output()->uses(), dequantizes, &Use::user);
  if (node.is(op::Cast) || node.is(op::CastLike)) return widensQuantizedWeight(node);
  return dequantizes(node);
}

}  // namespace onnxopt
