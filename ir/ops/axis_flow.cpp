#include "ir/ops/axis_flow.h"

#include <algorithm>
#include <numeric>

#include "ir/model.h"
#include "ir/ops/operands.h"

namespace onnxopt::padding {
namespace {

using Flow = std::optional<AxisMap>;

/// Reading the equation for each operand is quadratic, and real ones are short.
constexpr size_t kMostEinsumOperands = 4;

int64_t rankOf(const Value* value) { return std::ssize(*value->shape()); }

AxisMap none(const Value* operand) { return AxisMap(rankOf(operand), kNoAxis); }

AxisMap shifted(const Value* operand, int64_t offset) {
  AxisMap axes(rankOf(operand));
  std::iota(axes.begin(), axes.end(), offset);
  return axes;
}

AxisMap unmoved(const Value* operand) { return shifted(operand, 0); }

Flow broadcasted(const Node& node, const Value* operand) {
  const int64_t offset = rankOf(node.output()) - rankOf(operand);
  return offset >= 0 ? Flow(shifted(operand, offset)) : std::nullopt;
}

/// All axes but `consumed`, which the result may lack.
Flow allBut(const Value* operand, const std::optional<Ints>& consumed, bool keepsRank = true) {
  if (!consumed) return std::nullopt;
  AxisMap axes = none(operand);
  int64_t next = 0;
  for (int64_t axis = 0; axis < std::ssize(axes); ++axis) {
    const bool survives = std::ranges::count(*consumed, axis) == 0;
    if (survives) axes[axis] = next;
    if (survives || keepsRank) ++next;
  }
  return axes;
}

Flow allButAxis(const Node& node, const Value* operand, int64_t fallback, bool keepsRank = true) {
  const auto axis = axisOf(node, fallback);
  return axis ? allBut(operand, Ints{static_cast<int64_t>(*axis)}, keepsRank) : std::nullopt;
}

Flow allBeforeAxis(const Node& node, int64_t fallback) {
  const auto axis = axisOf(node, fallback);
  if (!axis) return std::nullopt;
  AxisMap axes = unmoved(node.input(0));
  std::fill(axes.begin() + *axis, axes.end(), kNoAxis);
  return axes;
}

bool isSingle(const Value* value) {
  return value->shape() != nullptr && product(*value->shape()) == 1;
}

Flow throughQuantization(const Node& node) {
  if (isSingle(node.input(1))) return unmoved(node.input(0));
  return node.input(1)->rank() == 1 ? allButAxis(node, node.input(0), 1) : std::nullopt;
}

Flow throughSlice(const Node& node) {
  const auto ranges = rangesOf(node);
  if (!ranges) return std::nullopt;
  AxisMap axes = unmoved(node.input(0));
  for (const SliceRange& range : *ranges) axes[range.axis] = kNoAxis;
  return axes;
}

Flow throughTranspose(const Node& node) {
  const auto permutation = permutationOf(node);
  if (!permutation) return std::nullopt;
  AxisMap axes = none(node.input(0));
  for (int64_t axis = 0; axis < std::ssize(axes); ++axis) axes[(*permutation)[axis]] = axis;
  return axes;
}

Flow throughGather(const Node& node, size_t index) {
  const auto axis = axisOf(node, 0);
  if (!axis || !node.input(1)->rank()) return std::nullopt;
  if (index == 1) return shifted(node.input(1), static_cast<int64_t>(*axis));
  AxisMap axes = unmoved(node.input(0));
  axes[*axis] = kNoAxis;
  for (size_t i = *axis + 1; i < axes.size(); ++i) axes[i] += rankOf(node.input(1)) - 1;
  return axes;
}

Flow throughMatMul(const Node& node, size_t index) {
  const size_t right = node.is(op::QLinearMatMul) ? 3 : 1;
  const Value* operand = node.input(index);
  if (index != 0 && index != right) {
    const bool quantizesRight = node.is(op::QLinearMatMul) ? index == 4 || index == 5 : index == 3;
    const bool fitsAnyRow = isSingle(operand) || (quantizesRight && operand->rank() == 1);
    return fitsAnyRow ? Flow(none(operand)) : std::nullopt;
  }
  if (node.input(0)->rank() < 2 || node.input(right)->rank() < 1) return std::nullopt;
  const bool timesVector = node.input(right)->rank() == 1;
  if (timesVector && index == right) return none(operand);
  Flow axes = timesVector ? unmoved(operand) : broadcasted(node, operand);
  if (axes) (*axes)[axes->size() - (index == 0 ? 1 : 2)] = kNoAxis;
  return axes;
}

Flow throughGemm(const Node& node, size_t index) {
  if (index >= 2) return broadcasted(node, node.input(index));
  if (node.input(index)->rank() != 2) return std::nullopt;
  AxisMap axes = index == 0 ? AxisMap{0, kNoAxis} : AxisMap{kNoAxis, 1};
  if (node.intAttribute(index == 0 ? "transA" : "transB", 0) != 0) std::swap(axes[0], axes[1]);
  return axes;
}

/// Covers equations that spell out every axis and their result.
Flow throughEinsum(const Node& node, size_t index) {
  std::string equation(node.stringAttribute("equation", ""));
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  if (arrow == std::string::npos || node.inputCount() > kMostEinsumOperands) return std::nullopt;
  const std::string_view result = std::string_view(equation).substr(arrow + 2);
  std::string_view term = std::string_view(equation).substr(0, arrow);
  for (size_t i = 0; i < index; ++i) term.remove_prefix(term.find(',') + 1);
  term = term.substr(0, term.find(','));
  if (term.size() != node.input(index)->rank() || result.size() != node.output()->rank()) {
    return std::nullopt;
  }
  AxisMap axes;
  for (const char label : term) {
    if (std::ranges::count(term, label) > 1) return std::nullopt;
    const size_t axis = result.find(label);
    axes.push_back(axis != std::string_view::npos ? static_cast<int64_t>(axis) : kNoAxis);
  }
  return axes;
}

/// For the operators whose further operands are only parameters.
Flow throughFirstOperand(const Node& node) {
  using enum Op;
  const Value* x = node.input(0);
  const bool keepsDims = node.intAttribute("keepdims", 1) != 0;
  switch (node.op()) {
    case CastLike:
    case Clip:
    case Dropout:
    case Expand:
      return broadcasted(node, x);
    case DequantizeLinear:
    case QuantizeLinear:
      return throughQuantization(node);
    case Hardmax:
    case LogSoftmax:
    case Softmax:
      return node.model().opset() < 13 ? allBeforeAxis(node, 1) : allButAxis(node, x, -1);
    case LpNormalization:
    case TopK:
      return allButAxis(node, x, -1);
    case Split:
      return allButAxis(node, x, 0);
    case ArgMax:
    case ArgMin:
      return allButAxis(node, x, 0, keepsDims);
    case Slice:
      return throughSlice(node);
    case Transpose:
      return throughTranspose(node);
    default:
      return isReduction(node.op()) ? allBut(x, axesOf(node), keepsDims) : std::nullopt;
  }
}

bool hasRanks(const Node& node, size_t index) {
  const auto hasRank = [](const Value* value) { return value != nullptr && value->rank(); };
  return hasRank(node.input(0)) && hasRank(node.input(index)) && hasRank(node.output());
}

}  // namespace

std::optional<AxisMap> independentAxes(const Node& node, size_t index) {
  using enum Op;
  if (!hasRanks(node, index)) return std::nullopt;
  const Value* operand = node.input(index);
  if (isUnaryElementwise(node.op()) || isBroadcasting(node.op())) return broadcasted(node, operand);
  switch (node.op()) {
    case PRelu:
      return broadcasted(node, operand);
    case LayerNormalization:
    case RMSNormalization:
      return index == 0 ? allBeforeAxis(node, -1) : broadcasted(node, operand);
    case Concat:
      return allButAxis(node, operand, 0);
    case Gather:
      return throughGather(node, index);
    case MatMul:
    case MatMulInteger:
    case QLinearMatMul:
      return throughMatMul(node, index);
    case Gemm:
      return throughGemm(node, index);
    case Einsum:
      return throughEinsum(node, index);
    default:
      const Flow first = throughFirstOperand(node);
      return first && index != 0 ? none(operand) : first;
  }
}

std::optional<AxisMap> alignedAxes(const Node& node) {
  using enum Op;
  if (!hasRanks(node, 0)) return std::nullopt;
  switch (node.op()) {
    case Attention:
    case BatchNormalization:
    case Conv:
    case CumSum:
    case LogSoftmax:
    case RotaryEmbedding:
    case Softmax:
      return unmoved(node.input(0));
    case GRU:
    case LSTM:
    case RNN:
      if (node.input(0)->rank() != 3) return std::nullopt;
      return AxisMap{0, node.intAttribute("layout", 0) == 0 ? 2 : 1, kNoAxis};
    default:
      return std::nullopt;
  }
}

bool isReshaping(const Node& node) {
  using enum Op;
  return node.is(Reshape) || node.is(Flatten) || node.is(Squeeze) || node.is(Unsqueeze);
}

bool isProduct(const Node& node) {
  using enum Op;
  return node.is(MatMul) || node.is(MatMulInteger) || node.is(QLinearMatMul) || node.is(Gemm) ||
         node.is(Einsum);
}

}  // namespace onnxopt::padding
