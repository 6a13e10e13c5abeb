#include "passes/conv/kernel_choices.h"

#include "ir/ops/operands.h"
#include "passes/consumers/quantized_groups.h"
#include "passes/conv/convolution.h"
#include "passes/framework/match.h"
#include "passes/framework/options.h"
#include "passes/framework/rewriter.h"

namespace onnxopt::conv {
namespace {

// Conv1d(x) -> Squeeze(Conv2d(Unsqueeze(x))), with a height of 1.
//
// ONNX Runtime has its blocked kernels only for two dimensions.
bool liftToTwoDimensions(Node& node, Rewriter& rewriter) {
  const auto conv = convolutionOf(node, Op::Conv);
  if (!conv || conv->window.rank() != 1 || conv->window.padsAutomatically ||
      isInQuantizedGroup(node) || !rewriter.has(Op::Unsqueeze) || !rewriter.has(Op::Squeeze) ||
      !rewriter.affords(conv->weight->byteSize(), {&node})) {
    return false;
  }
  const Window& window = conv->window;
  const Ints& dims = conv->weight->dims();
  Values inputs = node.inputs();
  inputs[0] = rewriter.unsqueeze(conv->x, {2});
  inputs[1] =
      successorOf(node.input(1), conv->weight->reshaped({dims[0], dims[1], 1, dims[2]}), rewriter);
  Node& lifted = rewriter.createLike(node, inputs,
                                     {{"kernel_shape", Ints{1, dims[2]}},
                                      {"strides", Ints{1, window.strides[0]}},
                                      {"dilations", Ints{1, window.dilations[0]}},
                                      {"pads", Ints{0, window.pads[0], 0, window.pads[1]}}});
  rewriter.removeAttribute(lifted, "auto_pad");
  rewriter.replaceNode(node, {rewriter.squeeze(lifted.output(), {2})});
  return true;
}

// x + x * gate -> x * (gate + 1), where the gate has one number for each channel.
//
// An infinite x under a gate of 0 then stays infinite, where the original gives NaN.
bool factorResidualGate(Node& add, Rewriter& rewriter) {
  if (add.output()->dtype() != DType::Float || add.output()->rank() <= kFirstSpatialAxis)
    return false;
  for (size_t side = 0; side < 2; ++side) {
    Value* x = add.input(side);
    const Node* mul = soleProducer(add.input(1 - side), Op::Mul);
    if (mul == nullptr || (mul->input(0) != x && mul->input(1) != x)) continue;
    Value* gate = otherOperand(*mul, x);
    if (dimensionOf(gate, -1) != 1 || dimensionOf(x, -1) == 1 || isInQuantizedGroup(*mul)) continue;
    Value* raised = rewriter.create(Op::Add, {gate, rewriter.scalar(DType::Float, 1)});
    rewriter.replaceNode(add, {rewriter.createLike(*mul, {x, raised}).output()});
    return true;
  }
  return false;
}

}  // namespace

void addKernelChoiceRules(RuleSet& rules) {
  /// Off because it only suits ONNX Runtime, whose blocked kernels need two dimensions.
  rules.add({.name = "conv-in-two-dimensions",
             .summary = "Turn a one-dimensional Conv into a two-dimensional one of height 1",
             .roots = {Op::Conv},
             .apply = liftToTwoDimensions,
             .late = true,
             .byDefault = false});
  /// For a gate per channel. Off because an infinite input can give an infinity where the original
  /// gives NaN. `--precision int8` turns it on.
  rules.add({.name = "factor-residual-gate",
             .summary = "Turn x + x * gate into x * (gate + 1)",
             .roots = {Op::Add},
             .apply = factorResidualGate,
             // In 8 bits it also saves a rounding.
             .byDefault = rules.options().precision.type == Precision::Int8});
}

}  // namespace onnxopt::conv
