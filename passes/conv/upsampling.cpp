#include "passes/conv/upsampling.h"

#include <algorithm>
#include <array>
#include <limits>

#include "ir/ops/operands.h"
#include "ir/tensor/movement.h"
#include "ir/tensor/rounding.h"
#include "passes/consumers/quantized_groups.h"
#include "passes/conv/convolution.h"
#include "passes/framework/match.h"
#include "passes/framework/rewriter.h"

namespace onnxopt::conv {
namespace {

TensorPtr repeated(const TensorPtr& tensor, int64_t count) {
  return concatenated(std::vector(count, tensor), 0);
}

/// A two-dimensional ConvTranspose whose kernel is a whole number of strides.
struct SubPixelFilter {
  /// [inputs, outputs, height, width]
  TensorPtr weight;
  TensorPtr bias;
  int64_t stride;
  /// What is cut off the full result: both beginnings, then both ends.
  Ints crops;
};

// Each of the stride² phases of the result is a plain convolution of the input, with every
// stride-th tap, in reverse. DepthToSpace interleaves them.
Value* createSubPixelConv(const Node& original, Value* x, const SubPixelFilter& filter,
                          Rewriter& rewriter) {
  const auto& [weight, bias, stride, crops] = filter;
  const Ints& dims = weight->dims();
  const int64_t rows = dims[2] / stride;
  const int64_t columns = dims[3] / stride;
  const int64_t filters = stride * stride * dims[1];
  const TensorPtr phases =
      transposed(weight->reshaped({dims[0], dims[1], rows, stride, columns, stride}),
                 Ints{3, 5, 1, 0, 2, 4})
          ->reshaped({filters, dims[0], rows, columns});
  const std::array<Stride, 4> reversed{
      {{0, filters}, {0, dims[0]}, {rows - 1, rows, -1}, {columns - 1, columns, -1}}};
  Values inputs{x, successorOf(original.input(1), sliced(phases, reversed), rewriter)};
  if (bias != nullptr)
    inputs.push_back(successorOf(original.input(2), repeated(bias, stride * stride), rewriter));
  Attributes padding;
  if (rows * columns > 1)
    padding.push_back({"pads", Ints{rows - 1, columns - 1, rows - 1, columns - 1}});
  Node& conv = rewriter.createNode(Op::Conv, inputs, std::move(padding));
  conv.name = original.name;
  conv.extras = original.extras;

  Value* full = rewriter.create(Op::DepthToSpace, {conv.output()}, {{"blocksize", stride}});
  if (std::ranges::max(crops) == 0) return full;
  const auto endFor = [](int64_t crop) {
    return crop > 0 ? -crop : std::numeric_limits<int64_t>::max();
  };
  return rewriter.slice(full, {crops[0], crops[1]}, {endFor(crops[2]), endFor(crops[3])}, {2, 3});
}

bool hasSubPixelOperators(const Rewriter& rewriter) {
  return rewriter.has(Op::Conv) && rewriter.has(Op::DepthToSpace) && rewriter.has(Op::Slice);
}

// ConvTranspose<strides = s>(x) -> DepthToSpace<s>(Conv(x))
//
// The same products are summed, and those with the padding's zeros are zero as the weight is
// finite.
bool replaceConvTranspose(Node& node, Rewriter& rewriter) {
  const auto conv = convolutionOf(node, Op::ConvTranspose);
  if (!conv || isInQuantizedGroup(node) || !hasSubPixelOperators(rewriter)) return false;
  const Window& window = conv->window;
  const int64_t stride = window.strides[0];
  if (window.rank() != 2 || stride < 2 || window.strides[1] != stride || window.groups != 1 ||
      window.isDilated() || window.padsAutomatically) {
    return false;
  }
  Ints crops = window.pads;
  for (size_t axis = 0; axis < 2; ++axis) {
    if (window.kernel[axis].offset() % stride != 0 || window.outputPadding[axis] < 0) return false;
    crops[axis + 2] -= window.outputPadding[axis];
  }
  const uint64_t biasBytes = conv->bias != nullptr ? stride * stride * conv->bias->byteSize() : 0;
  if (std::ranges::min(crops) < 0 ||
      !rewriter.affords(conv->weight->byteSize() + biasBytes, {&node}) ||
      !magnitudesOf(*conv->weight, 1).allFinite) {
    return false;
  }
  rewriter.replaceNode(
      node,
      {createSubPixelConv(node, conv->x, {conv->weight, conv->bias, stride, crops}, rewriter)});
  return true;
}

/// The DepthToSpace that only the reader of `value` needs, if it keeps each phase's channels
/// together.
const Node* interleavingOf(const Value* value) {
  const Node* node = soleProducer(value, Op::DepthToSpace);
  const bool isPlain = node != nullptr && node->stringAttribute("mode", "DCR") == "DCR" &&
                       !isInQuantizedGroup(*node);
  return isPlain ? node : nullptr;
}

// f(DepthToSpace(Conv(x))) -> DepthToSpace(f(Conv(x))), so that runtimes fuse f into the Conv.
bool activateBeforeInterleaving(Node& activation, Rewriter& rewriter) {
  const Node* toSpace = interleavingOf(activation.input(0));
  if (toSpace == nullptr || soleProducer(toSpace->input(0), Op::Conv) == nullptr) return false;
  Values inputs = activation.inputs();
  inputs[0] = toSpace->input(0);
  Value* activated = rewriter.createLike(activation, inputs).output();
  rewriter.replaceNode(activation, {rewriter.createLike(*toSpace, {activated}).output()});
  return true;
}

// Conv1x1(DepthToSpace(x)) -> DepthToSpace(Conv1x1<a group for each phase>(x))
//
// The same sums, and fewer elements to interleave.
bool convolveBeforeInterleaving(Node& node, Rewriter& rewriter) {
  const Node* toSpace = interleavingOf(node.input(0));
  const auto conv = toSpace != nullptr ? convolutionOf(node, Op::Conv) : std::nullopt;
  if (!conv || !conv->window.isPointwise() || conv->window.groups != 1 ||
      2 * conv->weight->dims()[0] > conv->inputsPerFilter()) {
    return false;
  }
  constexpr int64_t kLargestBlock = 8;
  const int64_t block = toSpace->intAttribute("blocksize", 0);
  const int64_t phases = block * block;
  const uint64_t bytes = conv->weight->byteSize() + (conv->bias ? conv->bias->byteSize() : 0);
  if (block < 2 || block > kLargestBlock || !rewriter.affords(phases * bytes, {&node}))
    return false;
  Values inputs{toSpace->input(0),
                successorOf(node.input(1), repeated(conv->weight, phases), rewriter)};
  if (conv->bias != nullptr)
    inputs.push_back(successorOf(node.input(2), repeated(conv->bias, phases), rewriter));
  Value* grouped = rewriter.createLike(node, inputs, {{"group", phases}}).output();
  rewriter.replaceNode(node, {rewriter.createLike(*toSpace, {grouped}).output()});
  return true;
}

// Conv1x1(Resize(x)) -> Resize(Conv1x1(x)), where the Resize enlarges by picking pixels.
bool convolveBeforeResize(Node& node, Rewriter& rewriter) {
  const Node* resize = soleProducer(node.input(0));
  if (resize == nullptr || !picksNearestPixels(*resize) || isInQuantizedGroup(*resize))
    return false;
  const auto conv = convolutionOf(node, Op::Conv);
  if (!conv || !conv->window.isPointwise()) return false;
  Value* small = resize->input(0);
  for (size_t axis = kFirstSpatialAxis; axis < *small->rank(); ++axis) {
    if (!provablyLessEqual(dimensionOf(small, axis), dimensionOf(conv->x, axis))) return false;
  }
  Values operands = resize->inputs();
  if (resize->input(3) != nullptr) {
    auto sizes = intsOf(resize->input(3));
    if (!sizes) return false;
    (*sizes)[1] = conv->weight->dims()[0];
    operands[3] = rewriter.list(*sizes);
  }
  Values inputs = node.inputs();
  inputs[0] = small;
  operands[0] = rewriter.createLike(node, inputs).output();
  rewriter.replaceNode(node, {rewriter.createLike(*resize, operands).output()});
  return true;
}

/// Along `axis`, the four taps with which a ConvTranspose of stride 2 does what three taps do on
/// doubled pixels.
TensorPtr spreadOverDoubledPixels(const TensorPtr& weight, size_t axis) {
  const TensorPtr none =
      expanded(Tensor::scalar(DType::Float, 0), sliced(weight, axis, 0, 1)->dims());
  const TensorPtr reversed = gathered(weight, axis, Ints{2, 1, 0});
  const TensorPtr early = concatenated(std::array{reversed, none}, axis);
  std::vector<double> sums = *early->toDoubles();
  std::ranges::transform(sums, *concatenated(std::array{none, reversed}, axis)->toDoubles(),
                         sums.begin(), std::plus());
  return Tensor::fromDoubles(DType::Float, early->dims(), sums);
}

// Conv3x3(Resize<2>(x)) -> Slice(DepthToSpace(Conv2x2(x)))
//
// Taps that read copies of one pixel are summed ahead of time, which leaves 4 products of 9. An
// infinite pixel between taps of both signs then gives an infinity, where the original gives NaN.
bool fuseResizeIntoConv(Node& node, Rewriter& rewriter) {
  // With fewer, moving the pixels costs what the products save.
  constexpr int64_t kFewestChannels = 128;
  const Node* resize = soleProducer(node.input(0));
  if (resize == nullptr || repetitionsOf(*resize) != 2 || isInQuantizedGroup(*resize)) return false;
  const auto conv = convolutionOf(node, Op::Conv);
  if (!conv || constantsOf(conv->window.kernel) != Ints{3, 3} || conv->window.pads != Ints(4, 1) ||
      conv->window.padsAutomatically || conv->window.isStrided() || conv->window.isDilated() ||
      conv->window.groups != 1 || conv->inputsPerFilter() < kFewestChannels ||
      !node.input(1)->hasOneUse() || !hasSubPixelOperators(rewriter)) {
    return false;
  }
  const TensorPtr weight = spreadOverDoubledPixels(
      spreadOverDoubledPixels(transposed(conv->weight, Ints{1, 0, 2, 3}), 2), 3);
  if (!magnitudesOf(*weight, 1).allFinite) return false;
  rewriter.replaceNode(node, {createSubPixelConv(node, resize->input(0),
                                                 {weight, conv->bias, 2, Ints(4, 1)}, rewriter)});
  return true;
}

}  // namespace

void addUpsamplingRules(RuleSet& rules) {
  /// Two dimensions, one group, equal strides, and a kernel that is a whole number of them.
  rules.add({.name = "replace-conv-transpose",
             .summary = "Turn a strided ConvTranspose into Conv and DepthToSpace",
             .roots = {Op::ConvTranspose},
             .apply = replaceConvTranspose,
             // Scales and biases go into the ConvTranspose first.
             .late = true});
  rules.add({.name = "activate-before-interleaving",
             .summary = "Move an activation from behind DepthToSpace to the Conv before it",
             .roots = {Op::Relu, Op::LeakyRelu, Op::Clip, Op::Sigmoid, Op::HardSigmoid, Op::Tanh},
             .apply = activateBeforeInterleaving});
  /// It at least halves the channels, and gets a group for each phase.
  rules.add({.name = "conv-before-interleaving",
             .summary = "Move a 1x1 Conv that narrows the channels in front of DepthToSpace",
             .roots = {Op::Conv},
             .apply = convolveBeforeInterleaving,
             .late = true});
  rules.add({.name = "conv-before-resize",
             .summary = "Move a 1x1 Conv in front of a nearest Resize that enlarges",
             .roots = {Op::Conv},
             .apply = convolveBeforeResize});
  /// At least 128 channels. It leaves 4 multiplications of 9. Off because an infinite input can
  /// give an infinity where the original gives NaN.
  rules.add({.name = "fuse-resize-into-conv",
             .summary = "Turn a nearest Resize by 2 and a 3x3 Conv into one sub-pixel Conv",
             .roots = {Op::Conv},
             .apply = fuseResizeIntoConv,
             .late = true,
             .byDefault = false});
}

}  // namespace onnxopt::conv
