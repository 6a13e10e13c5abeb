#include "passes/consumers/faulty_pairs.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "ir/ops/operands.h"
#include "ir/ops/window.h"
#include "ir/structure.h"
#include "passes/consumers/dequantized_weights.h"
#include "passes/consumers/quantized_groups.h"
#include "passes/framework/match.h"

namespace onnxopt::faults {
namespace {

/// Whether `node` is an `op` to a runtime, which knows nothing of pinning.
bool runsAs(const Node& node, Op op) { return node.opName().op == op; }

const Node* madeBy(const Value* value, Op op) {
  const Node* producer = value != nullptr ? value->producer() : nullptr;
  return producer != nullptr && runsAs(*producer, op) ? producer : nullptr;
}

bool isOperand(const Use& use, Op op, size_t index) {
  return runsAs(use.user(), op) && use.index() == index;
}

bool isNeverNegative(const Value* scalar) {
  const std::optional<Dims> contents = contentsOf(scalar);
  return contents && std::ranges::all_of(*contents, &Dim::isNonNegative);
}

/// Whether `value` is a scalar whose data is missing, and which so may be any number.
bool isMissingScalar(const Value* value) {
  return isMissingConstant(value) && holdsOneElement(value);
}

/// The permutation of the Transpose that gives `value` to a MatMul, or an empty one.
Ints permutationBeforeMatMul(const Value& value, const Use& use) {
  const Node* transpose = runsAs(use.user(), Op::MatMul) ? madeBy(&value, Op::Transpose) : nullptr;
  return transpose != nullptr ? permutationOf(*transpose).value_or(Ints()) : Ints();
}

/// Its data may be missing.
bool hasOneConstantScale(const Node& quantizer) {
  return quantizer.input(1)->isConstant() && holdsOneElement(quantizer.input(1));
}

/// Whether `size` is Unsqueeze(Gather(Shape(x), axis)), for any `x`.
bool picksDimension(const Value* size, int64_t axis) {
  const Node* unsqueeze = madeBy(size, Op::Unsqueeze);
  const Node* gather = unsqueeze != nullptr ? madeBy(unsqueeze->input(0), Op::Gather) : nullptr;
  return gather != nullptr && madeBy(gather->input(0), Op::Shape) != nullptr &&
         intOf(gather->input(1)) == axis;
}

/// The operators behind which the runtime repeats the quantization of their operand.
bool passesQuantizationOn(const Use& use) {
  const Op op = use.user().opName().op;
  return use.index() == 0 && ((isReshaping(op) && op != Op::Flatten) || op == Op::MaxPool ||
                              op == Op::Slice || op == Op::Transpose);
}

}  // namespace

TensorPtr tensorAtRunTime(const Value* value) {
  if (const Node* pinned = madeBy(value, Op::Constant)) return tensorOfConstantNode(*pinned);
  return value != nullptr ? value->constant() : nullptr;
}

const Value* passedThroughTo(const Value& value) {
  if (value.producer() == nullptr) return nullptr;
  const Node& node = *value.producer();
  const Value* x = node.input(0);
  switch (node.opName().op) {
    case Op::Dropout:
    case Op::Identity:
      return x;
    case Op::Cast:
      return x->dtype() == value.dtype() ? x : nullptr;
    case Op::Expand:
    case Op::Slice:
      return sameShape(x, &value) ? x : nullptr;
    case Op::Add:
    case Op::Sub:
    case Op::Mul:
    case Op::Div: {
      if (isMissingScalar(node.input(1))) return x;
      if (isMissingScalar(x) && isCommutative(node.opName().op)) return node.input(1);
      const double neutral = runsAs(node, Op::Add) || runsAs(node, Op::Sub) ? 0 : 1;
      const auto operation = scalarOperationOf(&node, node.op());
      return operation && operation->number == neutral ? operation->x : nullptr;
    }
    default:
      return nullptr;
  }
}

bool gathersByNegativeRange(const Value& value, const Use& use) {
  const Node* range = isOperand(use, Op::Gather, 1) ? madeBy(&value, Op::Range) : nullptr;
  return range != nullptr &&
         !(isNeverNegative(range->input(0)) && isNeverNegative(range->input(1)));
}

bool multipliesHalfBatchTranspose(const Value& value, const Use& use) {
  if (value.dtype() != DType::Float16) return false;
  Ints permutation = permutationBeforeMatMul(value, use);
  const auto batch = std::ranges::find(permutation, 0);
  if (permutation.size() < 3 || permutation.end() - batch > 2) return false;
  permutation.erase(batch);
  return std::ranges::is_sorted(permutation) && otherOperand(use.user(), use.value())->isConstant();
}

bool multipliesTransposeByVector(const Value& value, const Use& use) {
  if (!isOperand(use, Op::MatMul, 0) || use.user().input(1)->rank() != 1) return false;
  Ints permutation = permutationBeforeMatMul(value, use);
  if (permutation.size() < 2) return false;
  std::iter_swap(permutation.end() - 2, permutation.end() - 1);
  return std::ranges::is_sorted(permutation);
}

bool movesOddlyDequantized(const Value& value, const Use& use) {
  if (!isDequantized(&value) || !passesQuantizationOn(use)) return false;
  const Node& dequantize = *value.producer();
  const Value* x = dequantize.input(0);
  const bool isOdd =
      dequantize.input(2) == nullptr || x->dtype() == DType::Int32 ||
      (x->dtype() == DType::Int8 && dequantize.model().opset() >= 21 && !x->isConstant());
  return isOdd && x->dtype() != DType::UInt8 && hasOneConstantScale(dequantize) &&
         mayBeReadBy(use.user().output(), std::not_fn(isQuantizeLinear));
}

bool quantizesClipWithDequantizedBound(const Value& value, const Use& use) {
  const Node* clip =
      isQuantizeLinear(use.user()) && use.index() == 0 ? madeBy(&value, Op::Clip) : nullptr;
  return clip != nullptr && (isDequantized(clip->input(1)) || isDequantized(clip->input(2)));
}

bool joinsTwoQuantizers(const Value& value, const Use& use) {
  const Node& second = use.user();
  if (!isQuantizeLinear(second) || use.index() != 0 || !isDequantized(&value)) return false;
  const Node* first = value.producer()->input(0)->producer();
  return first != nullptr && isQuantizeLinear(*first) && hasOneConstantScale(*first) &&
         hasOneConstantScale(second) && first->output()->dtype() == second.output()->dtype() &&
         !haveSameGrid(*first, second) && mayBeReadBy(second.output(), isDequantizeLinear);
}

bool multipliesOddScalesAsIntegers(const Value& value, const Use& use) {
  if (!runsAs(use.user(), Op::MatMul) || !isDequantized(&value) ||
      !isDequantized(otherOperand(use.user(), use.value()))) {
    return false;
  }
  const Node& dequantize = *value.producer();
  if (bitWidth(dequantize.input(0)->dtype()) != 8 || holdsOneElement(dequantize.input(1)))
    return false;
  const int64_t axis = dequantize.intAttribute("axis", 1);
  const bool scalesColumns = axis == -1 || std::cmp_equal(axis + 1, value.rank().value_or(2));
  return use.index() == 0 || !scalesColumns || dequantize.intAttribute("block_size", 0) != 0;
}

bool multipliesBySharedQuantizedWeight(const Value& value, const Use& use) {
  if (!isFloatProductBy(use) || !isDequantized(&value)) return false;
  const Node& dequantize = *value.producer();
  // Before IR version 4, all constants are saved in the main graph.
  return dequantizesInnerWeight(dequantize) &&
         (dequantize.input(0)->staysInMainGraph() || dequantize.model().irVersion < 4);
}

bool multipliesByInnerHalfWeight(const Value& value, const Use& use) {
  return value.dtype() == DType::Float16 && isFloatProductBy(use) && isDequantized(&value) &&
         dequantizesInnerWeight(*value.producer());
}

bool computesOneSizeBesideEmpty(const Value& value, const Use& use) {
  const Node& reshape = use.user();
  const Node* concat = isOperand(use, Op::Reshape, 1) ? madeBy(&value, Op::Concat) : nullptr;
  if (concat == nullptr || concat->inputCount() > kMostSiblings) return false;
  // The runtime writes 0 for a size that it sees is a copy, and -1 for the one size that is left.
  int copies = 0;
  int others = 0;
  int emptyCopies = 0;
  bool copiesEmpty = false;
  int64_t axis = 0;
  for (const Use& part : concat->operands()) {
    const TensorPtr known = tensorAtRunTime(part.value());
    if (const auto sizes = known != nullptr ? known->toInts() : std::nullopt) {
      for (const int64_t size : *sizes) {
        if (size == -1) return false;
        copiesEmpty |= size == 0 && (reshape.intAttribute("allowzero", 0) != 0 ||
                                     !dimensionOf(reshape.input(0), axis).isPositive());
        ++axis;
      }
      continue;
    }
    if (!holdsOneElement(part.value())) return false;
    const Dim own = dimensionOf(reshape.input(0), axis);
    const bool isCopy = picksDimension(part.value(), axis++);
    ++(isCopy ? copies : others);
    emptyCopies += isCopy && !own.isPositive() ? 1 : 0;
  }
  if (others == 1) return copiesEmpty || emptyCopies > 0;
  // It may also fail to see one of the copies.
  return others == 0 && copies > 0 && (copiesEmpty || (copies > 1 && emptyCopies > 0));
}

bool splitsIntoOtherNumberOfParts(const Value& value, const Use& use) {
  const auto hasNoSizes = [](const Node& node) {
    return runsAs(node, Op::Split) && node.input(1) == nullptr &&
           node.findAttribute("split") == nullptr && node.findAttribute("num_outputs") == nullptr;
  };
  return hasNoSizes(use.user()) && mayBeReadBy(&value, [&](const Node& other) {
           return hasNoSizes(other) && other.outputCount() < use.user().outputCount();
         });
}

bool multipliesByOddReciprocal(const Value& value, const Use& use) {
  const Node* div = runsAs(use.user(), Op::Mul) ? madeBy(&value, Op::Div) : nullptr;
  if (div == nullptr || scalarOf(div->input(0)) != 1) return false;
  const size_t others = std::max(div->input(1)->rank().value_or(0),
                                 otherOperand(use.user(), use.value())->rank().value_or(0));
  return isInteger(div->input(0)->dtype()) || div->input(0)->rank() > others;
}

bool clipsReluOfOtherType(const Value& value, const Use& use) {
  return isOperand(use, Op::Clip, 0) && madeBy(&value, Op::Relu) != nullptr &&
         value.type.isTensor() && value.dtype() != DType::Float && value.dtype() != DType::Float16;
}

bool dividesLikeNormalization(const Value& value, const Use& use) {
  const auto root = runsAs(use.user(), Op::Div) ? rootOfMeanPowerOf(&value) : std::nullopt;
  if (!root) return false;
  if (!root->isRootMeanSquare()) return true;
  if (root->base != otherOperand(use.user(), use.value())) return false;
  if (use.index() == 0) return true;
  const Node* difference = madeBy(root->base, Op::Sub);
  if (difference == nullptr) return false;
  const Node* mean = madeBy(difference->input(1), Op::ReduceMean);
  return mean != nullptr ? mean->input(0) != difference->input(0)
                         : madeBy(difference->input(0), Op::ReduceMean) != nullptr;
}

bool normalizesDoubles(const Value& value, const Use& use) {
  return value.dtype() == DType::Double && isOperand(use, Op::Div, 1) && rootOfMeanPowerOf(&value);
}

bool normalizesRowsOfMatMul(const Value& value, const Use& use) {
  constexpr int kMostSteps = 8;
  if (!isOperand(use, Op::BatchNormalization, 0)) return false;
  bool keepsColumns = true;
  const Value* source = &value;
  for (int step = 0; step < kMostSteps; ++step) {
    const Node* transpose = madeBy(source, Op::Transpose);
    if (transpose == nullptr && madeBy(source, Op::Reshape) == nullptr) break;
    keepsColumns &= transpose == nullptr && value.rank() == 2;
    source = source->producer()->input(0);
  }
  const Node* matMul = madeBy(source, Op::MatMul);
  return !keepsColumns && matMul != nullptr && matMul->input(1)->isConstant() &&
         dimensionOf(matMul->input(1), -1) == dimensionOf(use.user().input(1), 0);
}

bool poolsZeroPadding(const Value& value, const Use& use) {
  const Node& pool = use.user();
  const bool takesMax = isOperand(use, Op::MaxPool, 0);
  const Node* pad =
      takesMax || isOperand(use, Op::AveragePool, 0) ? madeBy(&value, Op::Pad) : nullptr;
  const auto padding = constantPaddingOf(pad);
  const auto window = padding && padding->fill == 0 ? windowOf(pool) : std::nullopt;
  const auto kernel = window ? constantsOf(window->kernel) : std::nullopt;
  if (!kernel || kernel->empty()) return false;
  const int64_t widest = std::ranges::max(padding->amounts) + std::ranges::max(window->pads);
  // After Relu, a zero is as good a padding for a maximum as none.
  return widest >= std::ranges::min(*kernel) || window->roundsUp ||
         (takesMax && madeBy(padding->x, Op::Relu) == nullptr);
}

bool convolvesWithPaddedWeight(const Value& value, const Use& use) {
  if (!runsAs(use.user(), Op::Conv) || use.index() == 0) return false;
  // The fusion looks through one Cast.
  const Node* cast = madeBy(&value, Op::Cast);
  return madeBy(cast != nullptr ? cast->input(0) : &value, Op::Pad) != nullptr;
}

}  // namespace onnxopt::faults
