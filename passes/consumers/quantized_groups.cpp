#include "passes/consumers/quantized_groups.h"

#include <algorithm>

#include "ir/ops/operands.h"
#include "passes/framework/match.h"

namespace onnxopt {
namespace {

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

bool isQuantizeLinear(const Node& node) {
  return node.opName().op == Op::QuantizeLinear || node.opName().op == Op::ContribQuantizeLinear;
}
bool isDequantizeLinear(const Node& node) {
  return node.opName().op == Op::DequantizeLinear ||
         node.opName().op == Op::ContribDequantizeLinear;
}

bool haveSameGrid(const Node& a, const Node& b) {
  const auto zeroPointOf = [](const Node& node) {
    return node.input(2) != nullptr ? scalarOf(node.input(2)) : 0.0;
  };
  const auto scale = scalarOf(a.input(1));
  return scale && scale == scalarOf(b.input(1)) && zeroPointOf(a) &&
         zeroPointOf(a) == zeroPointOf(b);
}

bool isDequantized(const Value* value) {
  return value != nullptr && value->producer() != nullptr && isDequantizeLinear(*value->producer());
}

bool isInQuantizedGroup(const Node& node) {
  const auto operands = node.operands().first(std::min<size_t>(node.inputCount(), 3));
  if (std::ranges::none_of(operands, isDequantized, &Use::value)) return false;
  return isLayer(node.op()) || mayBeReadBy(node.output(), isQuantizeLinear);
}

bool marksQuantization(const Node& node) {
  if (node.output() == nullptr) return false;
  // Folded, it would leave each branch to store the weight itself; see dequantized_weights.h.
  if (node.is(Op::Transpose) && node.graph().owner() != nullptr) {
    const Node* reader = node.output()->soleUser();
    return reader != nullptr && isDequantizeLinear(*reader) &&
           reader->intAttribute("block_size", 0) > 0;
  }
  if (isQuantizeLinear(node))
    return std::ranges::any_of(node.output()->uses(), isDequantizeLinear, &Use::user);
  if (node.is(Op::Cast) || node.is(Op::CastLike)) return widensQuantizedWeight(node);
  return isDequantizeLinear(node);
}

}  // namespace onnxopt
