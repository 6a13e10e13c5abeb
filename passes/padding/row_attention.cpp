#include "passes/padding/row_attention.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "ir/ops/einsum.h"
#include "ir/ops/operands.h"
#include "passes/consumers/consumer_faults.h"

namespace onnxopt::padding {
namespace {

using Source = RowTensor::Source;

/// Attention with rotary embeddings and grouped heads has about fifty.
constexpr size_t kMostRowTensors = 160;
constexpr std::string_view kUnmasked = "no mask is shown to hide the padded keys";

RowAxes axesOfTokens(const TokenLayout& layout) { return {layout.batch, {layout.position}}; }

/// Whether the sizes of `value` are constant apart from the batch, and from one position an axis.
bool hasSimpleSizes(const Value& value, const RowAxes& axes, BatchShape shape) {
  Dims sizes = *value.shape();
  if (axes.batch) sizes[axes.batch->axis] = exactDiv(sizes[axes.batch->axis], shape.batch);
  for (const AxisPart& part : axes.positions) {
    if (std::ranges::count(axes.positions, part.axis, &AxisPart::axis) > 1) return false;
    sizes[part.axis] = exactDiv(sizes[part.axis], shape.sequence);
  }
  return areFixed(sizes);
}

/// A causal mask needs only the order of the tokens, which packing keeps. A window needs more.
bool measuresDistances(const Node& attention) {
  return std::ranges::any_of(attention.attributes(), [&](const Attribute& attribute) {
    return attribute.name.ends_with("window_size") &&
           attention.intAttribute(attribute.name, 0) >= 0;
  });
}

}  // namespace

std::vector<std::array<size_t, 2>> contractedAxesOf(const Node& product) {
  std::vector<std::array<size_t, 2>> pairs;
  if (product.is(Op::MatMul) && product.input(0)->rank() >= 2 && product.input(1)->rank() >= 2) {
    pairs.push_back({*product.input(0)->rank() - 1, *product.input(1)->rank() - 2});
  }
  const auto equation =
      product.is(Op::Einsum) && product.inputCount() == 2 ? equationOf(product) : std::nullopt;
  for (size_t axis = 0; equation && axis < equation->operands[0].size(); ++axis) {
    const int64_t label = equation->operands[0][axis];
    const Ints& other = equation->operands[1];
    const auto found = std::ranges::find(other, label);
    if (found == other.end() || std::ranges::count(equation->result, label) > 0) continue;
    pairs.push_back({axis, static_cast<size_t>(found - other.begin())});
  }
  return pairs;
}

bool usesCache(const Node& attention) {
  const auto isGiven = [](const Use& use) { return use.index() > kMaskOperand && use.value(); };
  return std::ranges::any_of(attention.operands(), isGiven) ||
         !std::ranges::all_of(attention.outputs().subspan(1), std::logical_not());
}

bool isAttention(const Node& node, const TokenLayouts& layouts) {
  const TokenLayout* layout = layouts.layoutOf(node.input(0));
  if (layout == nullptr || node.is(Op::Attention)) return layout != nullptr;
  const std::optional<size_t> keys = softmaxAxisOf(node);
  return keys && !layouts.tokenAxesOf(node.input(0)) && *keys != layout->position.axis &&
         (!layout->batch || *keys != layout->batch->axis);
}

std::optional<RowAttention> RowAttentionFinder::endingIn(Value& result) {
  tensors_.clear();
  visits_ = 0;
  hasMetAttention_ = false;
  if (!isMovable(result.dtype()) || result.producer()->outputCount() != 1) return std::nullopt;
  const std::optional<size_t> last = compute(result, axesOfTokens(*layouts_.layoutOf(&result)));
  if (!last || !tensors_[*last].isAttended || !keepsScoresToItself()) return std::nullopt;
  return RowAttention{std::move(tensors_)};
}

std::optional<size_t> RowAttentionFinder::visit(Value& value, const RowAxes& axes,
                                                bool mayBeConstant) {
  if (mayBeConstant) {
    return add({&value, axes, Source::Constant, masks_.atRealTokens(value, axes).number});
  }
  const auto known = std::ranges::find_if(tensors_, [&](const RowTensor& each) {
    return each.value == &value && each.source != Source::Constant && each.axes.matches(axes);
  });
  if (known != tensors_.end()) return known - tensors_.begin();
  const TokenLayout* layout = layouts_.layoutOf(&value);
  if (layout == nullptr || axes.mayBroadcast) return visitSideInput(value, axes);
  if (!layouts_.tokenAxesOf(&value)) return compute(value, axes);
  if (!axes.matches(axesOfTokens(*layout))) return fail(std::string(kUnmasked));
  return add({&value, axes, Source::Tokens});
}

// A mask for all rows, queries and keys is large, so it is put together from its parts for each
// row.
std::optional<size_t> RowAttentionFinder::visitSideInput(Value& value, const RowAxes& axes) {
  const bool canGather =
      isMovable(value.dtype()) && (axes.mayBroadcast || areWholeAxes(value, axes, shape()));
  const Node* producer = value.producer();
  const bool isCheap =
      producer != nullptr && !axes.mayBroadcast &&
      (isElementwise(producer->op()) || isReshaping(producer->op()) || producer->is(Op::Expand)) &&
      operandAxes(*producer, axes, shape()) && hasSimpleSizes(value, axes, shape());
  const bool isLarge = (axes.batch || layouts_.batch() == 1) && axes.positions.size() == 2;
  if (isCheap && (isLarge || !canGather)) return compute(value, axes);
  if (canGather) return add({&value, axes, Source::Gathered});
  return fail(producer != nullptr ? describe(*producer) + " cannot be cut into rows"
                                  : "a bias cannot be cut into rows");
}

std::optional<size_t> RowAttentionFinder::compute(Value& value, const RowAxes& axes) {
  if (++visits_ > kMostRowTensors) return fail("it has too many nodes");
  const Node& node = *value.producer();
  hasMetAttention_ |= isAttention(node, layouts_);
  const std::optional<size_t> keys = softmaxAxisOf(node);
  OperandAxes operands;
  if (node.is(Op::Attention)) {
    operands = throughAttentionOperator(node, axes);
  } else if (keys && axes.hasPositionsOn(*keys)) {
    operands = throughSoftmax(node, axes, *keys);
  } else if (!hasShapeOperand(node.op()) || hasSimpleSizes(value, axes, shape())) {
    operands = operandAxes(node, axes, shape());
  }
  if (!operands) return fail(describe(node) + " is not known to treat each token alone");

  RowTensor tensor{&value, axes, Source::Computed};
  tensor.isAttended = node.is(Op::Attention) || addKeyAxes(node, *operands);
  bool followsSum = false;
  bool readsSideInput = false;
  for (const Use& use : node.operands()) {
    std::optional<size_t>& index = tensor.operands.emplace_back();
    const RowAxes& own = (*operands)[use.index()];
    if (own.isEmpty()) continue;
    index = visit(*use.value(), own, mayReplaceByConstant(node, use.index(), *operands));
    if (!index) return std::nullopt;
    followsSum |= tensors_[*index].isAttended;
    readsSideInput |= layouts_.layoutOf(use.value()) == nullptr;
  }
  // The stand-in takes no part, and so would miss what the model writes over its padding.
  if (followsSum && readsSideInput) return fail(describe(node) + " masks the result");
  tensor.isAttended |= followsSum;
  return add(std::move(tensor));
}

RowAttentionFinder::OperandAxes RowAttentionFinder::throughSoftmax(const Node& softmax,
                                                                   RowAxes axes, size_t keys) {
  const RowAxes all = axes;
  const auto key = std::ranges::find(axes.positions, keys, &AxisPart::axis);
  const Value& scores = *softmax.input(0);
  if (!isWholeAxis(scores, *key, layouts_.sequence()) || !masks_.hidesPadding(scores, axes, *key)) {
    return fail(std::string(kUnmasked));
  }
  axes.positions.erase(key);
  if (!operandAxes(softmax, axes, shape())) return std::nullopt;
  return std::vector{all};
}

RowAttentionFinder::OperandAxes RowAttentionFinder::throughAttentionOperator(const Node& attention,
                                                                             const RowAxes& axes) {
  const Value* mask = attention.input(kMaskOperand);
  if (mask == nullptr || !mask->rank()) return fail(std::string(kUnmasked));
  const size_t tokens = *attention.output()->rank() - 2;
  const bool isPlain = !usesCache(attention) && !measuresDistances(attention) &&
                       axes.positions.size() == 1 && axes.hasPositionsOn(tokens) &&
                       areWholeAxes(*attention.output(), axes, shape());
  OperandAxes operands = isPlain ? operandAxes(attention, {axes.batch}, shape()) : std::nullopt;
  if (!operands || dimensionOf(mask, -1) != layouts_.sequence()) return std::nullopt;
  for (size_t i = 0; i < kMaskOperand; ++i) {
    if (dimensionOf(attention.input(i), -2) != layouts_.sequence()) return std::nullopt;
    (*operands)[i].positions = {{tokens}};
  }
  RowAxes& ofMask = (*operands)[kMaskOperand];
  const AxisPart key{*mask->rank() - 1};
  ofMask.positions = {key};
  if (key.axis > 0 && dimensionOf(mask, -2) != 1) {
    ofMask.positions.push_back({key.axis - 1});
    ofMask.mayBroadcast |= dimensionOf(mask, -2) != layouts_.sequence();
  }
  return masks_.hidesPadding(*mask, ofMask, key) ? operands : fail(std::string(kUnmasked));
}

// A sum may leave out the keys at which one of its factors is 0.
bool RowAttentionFinder::addKeyAxes(const Node& product, std::vector<RowAxes>& operands) {
  for (const std::array<size_t, 2>& pair : contractedAxesOf(product)) {
    const auto countsKeys = [&](size_t i) {
      return isWholeAxis(*product.input(i), {pair[i]}, layouts_.sequence());
    };
    const auto isZeroAtPadding = [&](size_t i) {
      return masks_.atPadding(*product.input(i), operands[i].batch, {pair[i]}).is(0);
    };
    if (!countsKeys(0) || !countsKeys(1) || !(isZeroAtPadding(0) || isZeroAtPadding(1))) continue;
    for (const size_t i : {0, 1}) operands[i].positions.push_back({pair[i]});
    return true;
  }
  return false;
}

bool RowAttentionFinder::mayReplaceByConstant(const Node& node, size_t operand,
                                              const std::vector<RowAxes>& axes) {
  const auto atRealTokens = [&](size_t i) { return masks_.atRealTokens(*node.input(i), axes[i]); };
  if (node.is(Op::Attention)) {
    return operand == kMaskOperand &&
           atRealTokens(operand).is(node.input(operand)->dtype() == DType::Bool ? 1 : 0);
  }
  const auto isTrivial = [&](size_t i) { return atRealTokens(i).is(0) || atRealTokens(i).is(1); };
  if (!isBroadcasting(node.op()) || !isTrivial(operand)) return false;
  // The other operands must give the result its shape, but for the batch.
  const int64_t rank = std::ssize(*node.output()->shape());
  const int64_t batch = axes[operand].batch ? static_cast<int64_t>(axes[operand].batch->axis) -
                                                  std::ssize(*node.input(operand)->shape())
                                            : 0;
  for (int64_t axis = -rank; axis < 0; ++axis) {
    const Dim size = dimensionOf(node.output(), axis);
    const auto spans = [&](const Use& use) {
      return dimensionOf(use.value(), axis) == size && !isTrivial(use.index());
    };
    const bool becomesOne = size == 1 || (axis == batch && size == layouts_.batch());
    if (!becomesOne && std::ranges::none_of(node.operands(), spans)) return false;
  }
  return true;
}

// Otherwise they would be computed twice, for each row and for the padded batch.
bool RowAttentionFinder::keepsScoresToItself() {
  const auto isInside = [&](const Use& use) {
    return use.user().is(Op::Shape) || std::ranges::any_of(tensors_, [&](const RowTensor& each) {
             return each.source == Source::Computed && each.value->producer() == &use.user();
           });
  };
  for (const RowTensor& tensor : tensors_) {
    const bool holdsScores =
        tensor.axes.positions.size() == 2 && layouts_.layoutOf(tensor.value) != nullptr;
    if (holdsScores && !std::all_of(tensor.value->uses().begin(), Use::Range::end(), isInside)) {
      fail("its weights are read elsewhere too");
      return false;
    }
  }
  return true;
}

std::optional<size_t> RowAttentionFinder::add(RowTensor tensor) {
  if (tensors_.size() == kMostRowTensors) return fail("it has too many nodes");
  tensors_.push_back(std::move(tensor));
  return tensors_.size() - 1;
}

std::nullopt_t RowAttentionFinder::fail(std::string reason) {
  if (hasMetAttention_ && firstObstacle_.empty()) firstObstacle_ = std::move(reason);
  return std::nullopt;
}

}  // namespace onnxopt::padding
