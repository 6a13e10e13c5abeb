#include "passes/simplify/no_ops.h"

#include <algorithm>
#include <cmath>

#include "ir/ops/operands.h"
#include "ir/ops/window.h"
#include "ir/structure.h"
#include "passes/consumers/consumer_faults.h"
#include "passes/framework/match.h"
#include "passes/framework/rewriter.h"

namespace onnxopt::simplify {
namespace {

// Identity(x) -> x
//
// A graph output that could not be saved without the Identity goes on reading it.
bool dropIdentity(Node& identity, Rewriter& rewriter) {
  Value* x = identity.input(0);
  if (!identity.output()->isGraphOutput()) {
    rewriter.replaceNode(identity, {x});
    return true;
  }
  std::vector<const Use*> movable;
  for (const Use& use : identity.output()->uses()) {
    if (!use.user().is(Op::Return) || canBeOutput(*x, use.user().graph(), use.index())) {
      movable.push_back(&use);
    }
  }
  for (const Use* use : movable) rewriter.setInput(use->user(), use->index(), x);
  return !movable.empty();
}

// Dropout(x) -> x, outside training
//
// What the mask then holds differs between opsets and runtimes, so it must be unread.
bool dropDropout(Node& dropout, Rewriter& rewriter) {
  const Value* mask = dropout.output(1);
  if (!isDeterministic(dropout) || (mask != nullptr && !mask->isUnused())) return false;
  rewriter.replaceNode(dropout, {dropout.input(0)});
  return true;
}

// Cast<to = T>(x: T) -> x
//
// The 8-bit floats are left alone, because a saturating Cast changes their infinities.
bool dropCast(Node& cast, Rewriter& rewriter) {
  const DType dtype = cast.input(0)->dtype();
  if (!isMovable(dtype) || cast.output()->dtype() != dtype) return false;
  rewriter.replaceNode(cast, {cast.input(0)});
  return true;
}

/// A rule that replaces a node by its first input wherever `doesNothing`.
auto bypassWhere(bool (*doesNothing)(const Node&)) {
  return [doesNothing](Node& node, Rewriter& rewriter) {
    if (!doesNothing(node)) return false;
    rewriter.replaceNode(node, {node.input(0)});
    return true;
  };
}

// Concat(x), Sum(x), Max(x), and a Split into one part
//
// These are also what work-around-faults keeps a faulty pair apart with.
bool hasOnePart(const Node& node) {
  const auto needsIt = [&](const Use& use) { return mustStayApart(*node.input(0), use); };
  return (node.is(Op::Split) ? node.outputCount() : node.inputCount()) == 1 &&
         std::ranges::none_of(node.output()->uses(), needsIt);
}

// Expand and Tile only repeat, so with the shape unchanged they repeat nothing.
bool keepsShape(const Node& node) { return sameShape(node.input(0), node.output()); }

// A Slice that keeps the shape takes every element, though in reverse if it steps backwards.
bool takesEverything(const Node& slice) {
  if (!keepsShape(slice)) return false;
  const auto ranges = rangesOf(slice);
  return ranges && std::ranges::all_of(*ranges, [&](const SliceRange& range) {
           return range.step > 0 || dimensionOf(slice.input(0), range.axis) == 1;
         });
}

// The shape is no guide here: amounts of 1 and -1 keep it, and shift the contents.
bool padsNothing(const Node& pad) {
  const auto* listed = pad.attribute<Ints>("pads");
  const auto amounts = listed != nullptr ? *listed : intsOf(pad.input(1));
  return amounts && std::ranges::all_of(*amounts, [](int64_t amount) { return amount == 0; });
}

// Adaptive pooling to the size that the input has is exported as a window of one element.
bool averagesOneElement(const Node& pool) {
  if (pool.is(Op::GlobalAveragePool)) return keepsShape(pool);
  const auto window = windowOf(pool);
  return window && window->isPointwise();
}

// A scale such as 1.1 may keep the shape and still move the samples, and so do the two modes from
// TensorFlow.
bool resizesNothing(const Node& resize) {
  if (resize.stringAttribute("coordinate_transformation_mode", "").starts_with("tf_") ||
      resize.stringAttribute("keep_aspect_ratio_policy", "stretch") != "stretch") {
    return false;
  }
  const Value* scales = resize.input(resize.model().opset() >= 11 ? 2 : 1);
  const bool bySizes = scales == nullptr || dimensionOf(scales, 0) == 0;
  return bySizes ? keepsShape(resize) : uniformValueOf(scales) == 1;
}

/// The positions of the optional inputs that stand for zeros when they are left out.
std::vector<size_t> zeroDefaultsOf(const Node& node) {
  switch (node.op()) {
    // Not their biases: see the consumer fault recurrence-without-bias.
    case Op::LSTM:
      return {5, 6};
    case Op::GRU:
      if (risksFault("gru-without-state", node)) return {};
      return {5};
    case Op::RNN:
      return {5};
    case Op::Gemm:
      if (node.model().opset() < 11 || !std::isfinite(node.floatAttribute("beta", 1))) return {};
      return {2};
    default:
      return {2};
  }
}

// LSTM(x, w, r, b, "", zeros, zeros) -> LSTM(x, w, r, b), and likewise a bias of zeros
bool dropZeroInputs(Node& node, Rewriter& rewriter) {
  Values inputs = node.inputs();
  bool dropped = false;
  for (const size_t index : zeroDefaultsOf(node)) {
    if (fillOf(node.input(index)) != 0) continue;
    inputs[index] = nullptr;
    dropped = true;
  }
  if (!dropped) return false;
  while (inputs.back() == nullptr) inputs.pop_back();
  rewriter.setInputs(node, inputs);
  return true;
}

// Clip(x, low, "") -> Clip(x, low), so that equal nodes look equal
bool dropAbsentInputs(Node& node, Rewriter& rewriter) {
  size_t count = node.inputCount();
  while (count > minInputs(node.op()) && node.input(count - 1) == nullptr) --count;
  // A Loop needs its two first inputs listed, absent or not.
  if (count == node.inputCount() || node.hasSubgraphs()) return false;
  Values inputs = node.inputs();
  inputs.resize(count);
  rewriter.setInputs(node, inputs);
  return true;
}

}  // namespace

void addNoOpRules(RuleSet& rules) {
  /// It stays where an output needs a name of its own.
  rules.add({.name = "drop-identity",
             .summary = "Remove Identity",
             .roots = {Op::Identity},
             .apply = dropIdentity,
             .minOpset = 1});
  /// Not in training, and the mask is unread.
  rules.add({.name = "drop-dropout",
             .summary = "Remove Dropout outside training",
             .roots = {Op::Dropout},
             .apply = dropDropout,
             .minOpset = 1});
  /// Not for floats of 8 bits or fewer.
  rules.add({.name = "drop-cast",
             .summary = "Remove a Cast to the type that its input has",
             .roots = {Op::Cast},
             .apply = dropCast,
             .minOpset = 6});
  rules.add({.name = "drop-single-part",
             .summary = "Remove a Concat, Split, Sum, Mean, Min or Max of one part",
             .roots = {Op::Concat, Op::Max, Op::Mean, Op::Min, Op::Split, Op::Sum},
             .apply = bypassWhere(hasOnePart)});
  rules.add({.name = "drop-expand",
             .summary = "Remove an Expand or Tile that keeps the shape",
             .roots = {Op::Expand, Op::Tile},
             .apply = bypassWhere(keepsShape)});
  /// The shape stays, and no axis is reversed.
  rules.add({.name = "drop-slice",
             .summary = "Remove a Slice that takes everything",
             .roots = {Op::Slice},
             .apply = bypassWhere(takesEverything)});
  rules.add({.name = "drop-pad",
             .summary = "Remove a Pad whose amounts are all 0",
             .roots = {Op::Pad},
             .apply = bypassWhere(padsNothing)});
  /// AveragePool or GlobalAveragePool, with no stride or padding.
  rules.add({.name = "drop-pool",
             .summary = "Remove average pooling over one element",
             .roots = {Op::AveragePool, Op::GlobalAveragePool},
             .apply = bypassWhere(averagesOneElement)});
  /// Scales of exactly 1, or the same sizes. Not the `tf_` modes.
  rules.add({.name = "drop-resize",
             .summary = "Remove a Resize by a factor of 1",
             .roots = {Op::Resize},
             .apply = bypassWhere(resizesNothing)});
  /// States of LSTM, GRU and RNN, and biases of Conv, ConvTranspose and Gemm. Gemm from opset 11,
  /// with a finite `beta`.
  rules.add({.name = "drop-zero-inputs",
             .summary = "Leave out initial states and biases that are all 0",
             .roots = {Op::Conv, Op::ConvTranspose, Op::Gemm, Op::GRU, Op::LSTM, Op::RNN},
             .apply = dropZeroInputs});
  rules.add({.name = "drop-absent-inputs",
             .summary = "Remove the empty names at the end of a list of inputs",
             .roots = opsWhere([](Op op) { return isStandard(op) && !isElementwise(op); }),
             .apply = dropAbsentInputs});
}

}  // namespace onnxopt::simplify
