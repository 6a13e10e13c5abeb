#include "tests/random/runtime_quirks.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "ir/io/load.h"
#include "ir/ops/operands.h"
#include "ir/structure.h"
#include "passes/consumers/consumer_faults.h"
#include "passes/pipeline/registry.h"

namespace onnxopt::testing {
namespace {

bool mayBeEmpty(const Value* value) {
  return value->shape() == nullptr || !product(*value->shape()).isPositive();
}

/// Whether the shapes differ other than along `axis`.
bool partsDoNotFit(const Values& parts, std::optional<int64_t> axis) {
  const auto outline = [&](const Value* part) {
    if (part->shape() == nullptr) return Dims{Dim()};
    Dims shape = *part->shape();
    if (const auto index = axis ? normalizeAxis(*axis, shape.size()) : std::nullopt)
      shape[*index] = 0;
    return shape;
  };
  return std::ranges::any_of(parts,
                             [&](const Value* part) { return outline(part) != outline(parts[0]); });
}

/// The tensors that were put into a sequence, as far as can be seen.
Values tensorsPutInto(const Value* sequence) {
  Values tensors;
  while (const Node* insert = sequence->producerIf(Op::SequenceInsert)) {
    tensors.push_back(insert->input(1));
    sequence = insert->input(0);
  }
  if (const Node* construct = sequence->producerIf(Op::SequenceConstruct)) {
    for (Value* tensor : construct->inputs()) tensors.push_back(tensor);
  }
  return tensors;
}

/// Going backwards, the runtime may take an element from an empty axis. It also reads the largest
/// end as the beginning, against its own inference, which then refuses the readers.
bool goesBackwardsOddly(const Node& slice) {
  const Ints steps = listOperand(slice, "steps", 4).value_or(Ints());
  if (steps.empty() || std::ranges::min(steps) > 0) return false;
  const Ints ends = listOperand(slice, "ends", 2).value_or(Ints());
  return mayBeEmpty(slice.input(0)) || std::ranges::count(ends, INT64_MAX) != 0;
}

/// The runtime overlooks an axis that is given twice, or out of range.
bool hasInvalidAxes(const Ints& axes, std::optional<size_t> rank) {
  std::set<size_t> seen;
  return rank && std::ranges::any_of(axes, [&](int64_t axis) {
           const auto index = normalizeAxis(axis, *rank);
           return !index || !seen.insert(*index).second;
         });
}

/// In front of a Cast to bool the runtime may skip others, even one that drops the fraction.
bool wasTruncated(const Value* x) {
  const Node* cast = x->producerIf(Op::Cast);
  if (cast == nullptr) return false;
  return (isInteger(x->dtype()) && isFloat(cast->input(0)->dtype())) ||
         wasTruncated(cast->input(0));
}

bool isFoldedByRuntime(const Value* value) {
  if (value == nullptr || value->isConstant() || intsOf(value)) return true;
  const Node* producer = value->producer();
  return producer != nullptr && std::ranges::all_of(producer->inputs(), isFoldedByRuntime);
}

bool hasQuirk(const Node& node) {
  constexpr double kLargestHalf = 65504;
  const Value* x = node.input(0);
  switch (node.op()) {
    case Op::ArgMax:
    case Op::ArgMin:
      // On an empty tensor it overlooks a negative axis, and the specification has no answer.
      return mayBeEmpty(x);
    case Op::BatchNormalization:
      // In training it overwrites its statistics, whoever else reads them.
      return node.outputCount() > 1 &&
             !std::ranges::all_of(node.operands().subspan(3), [](const Use& use) {
               return use.value()->isConstant() && use.value()->hasOneUse();
             });
    case Op::Cast:
      if (node.output()->dtype() == DType::Bool) return wasTruncated(x);
      // It may skip a Cast to float16, and with it the overflow.
      return node.output()->dtype() == DType::Float16 &&
             std::abs(scalarOf(x).value_or(0)) > kLargestHalf;
    case Op::Concat:
      // It does not check shapes against those of an empty part.
      return partsDoNotFit(node.inputs(), node.intAttribute("axis", 0));
    case Op::ConcatFromSequence:
      // Nor against any, when it stacks.
      return partsDoNotFit(tensorsPutInto(x), node.intAttribute("new_axis", 0) != 0
                                                  ? std::nullopt
                                                  : std::optional(node.intAttribute("axis", 0)));
    case Op::Conv:
    case Op::ConvTranspose:
      // It reads past a bias that is too short.
      return node.input(2) != nullptr &&
             dimensionOf(node.input(2), 0) != dimensionOf(node.output(), 1);
    case Op::Expand:
    case Op::Pad:
      // It takes a matrix of sizes, but only if that is computed.
      return node.input(1) != nullptr && node.input(1)->rank() != 1;
    case Op::Gather:
      // Of each block of strings it copies only the first.
      return x->dtype() == DType::String;
    case Op::GatherND:
      // It does not check indices into an empty tensor.
      return mayBeEmpty(x);
    case Op::Reshape: {
      // With allowzero, a 0 beside a -1 is invalid, which it notices only in a constant target.
      const Ints target = intsOf(node.input(1)).value_or(Ints());
      return node.intAttribute("allowzero", 0) != 0 && std::ranges::count(target, 0) > 0 &&
             std::ranges::count(target, -1) > 0;
    }
    case Op::Tile:
      // In a branch that is not taken, it overlooks repeats that do not fit the rank.
      return x->rank() && dimensionOf(node.input(1), 0) != static_cast<int64_t>(*x->rank());
    case Op::PRelu:
      // It takes a slope that is larger than the data, which onnx's checker then refuses.
      return !sameShape(x, node.output());
    case Op::Div:
    case Op::Reciprocal:
      // Its Where drops the sign of a zero, and so changes that of the quotient's infinity.
      return node.input(node.inputCount() - 1)->producerIf(Op::Where) != nullptr;
    case Op::Slice:
      return goesBackwardsOddly(node);
    case Op::Split:
      // From opset 18 the sizes or their number must be given, and the runtime does not insist.
      // It also takes an empty list for none.
      if (node.input(1) != nullptr) return mayBeEmpty(node.input(1));
      return node.model().opset() >= 18 && node.attribute<int64_t>("num_outputs") == nullptr;
    case Op::Gemm:
      // It takes a vector for a matrix, unless the shape is known as it loads.
      if (x->rank() != 2 || node.input(1)->rank() != 2) return true;
      [[fallthrough]];
    case Op::MatMul:
      // With nothing to sum, it ignores beta or leaves the result unwritten.
      return dimensionOf(x, node.intAttribute("transA", 0) != 0 ? 0 : -1) == 0;
    case Op::GRU:
    case Op::LSTM:
    case Op::RNN:
      // It reads past weights that do not fit.
      return dimensionOf(x, 2) != dimensionOf(node.input(1), 2);
    case Op::Loop:
      // It makes up the shape of what is stacked in no trips, and stacks shapes that differ.
      return node.outputCount() + 2 > node.inputCount() && node.outputs().back() != nullptr &&
             (node.outputs().back()->shape() == nullptr ||
              !constantsOf(std::span(*node.outputs().back()->shape()).subspan(1)));
    case Op::SplitToSequence:
    case Op::Squeeze:
      // It takes an empty list for none given, and onnx's checker does not.
      return node.input(1) != nullptr && mayBeEmpty(node.input(1));
    case Op::LogSoftmax:
      // In double, an infinite input gives a positive number.
      return x->dtype() == DType::Double;
    default:
      break;
  }
  if (!isReduction(node.op())) return false;
  const Ints axes = listOperand(node, "axes", 1).value_or(Ints());
  if (hasInvalidAxes(axes, x->rank()) || (!x->rank() && !axes.empty())) return true;
  // On an empty tensor it overlooks negative axes and absent ones.
  return mayBeEmpty(x) && (axes.empty() || std::ranges::min(axes) < 0);
}

}  // namespace

bool isChangedByDeployment(const Node& node) {
  const auto isMatMul = [](const Node& other) { return other.opName().op == Op::MatMul; };
  // Equal constants are shared, and then overwritten where they are running statistics.
  if (risksFault("overwritten-statistics", node)) return true;
  // A factor moves into the product, and Floor makes a whole step of the change in rounding.
  if (node.opName().op == Op::Floor) return anyNode(node.graph(), isMatMul);
  // The fault constant-inner-if, which shows only where prune-branches is held back.
  return node.opName().op == Op::If && node.graph().owner() != nullptr &&
         isFoldedByRuntime(node.input(0));
}

bool departsFromSpecification(const std::string& model, const NamedTensors& feed) {
  const std::unique_ptr<Model> fixed = parseModel(model);
  for (Value* input : fixed->graph().inputs()) {
    if (!feed.contains(input->name)) continue;
    const Ints& dims = feed.at(input->name)->dims();
    input->declared->type.shape.emplace(dims.begin(), dims.end());
  }
  runPasses(*fixed, {.passes = {"inline-functions"}});
  return anyNode(fixed->graph(), hasQuirk);
}

}  // namespace onnxopt::testing
