#include "passes/fuse/dilations.h"

#include "ir/ops/operands.h"
#include "ir/ops/window.h"
#include "passes/consumers/quantized_groups.h"
#include "passes/framework/match.h"
#include "passes/framework/rewriter.h"

namespace onnxopt::fuse {
namespace {

Ints batchAndChannelsSwapped() { return {1, 0, 2, 3}; }

/// The producer of what `value` is with batch and channels swapped, if it is an `op`.
const Node* producerBehindSwap(const Value* value, Op op) {
  const Node* swap = soleProducer(value, Op::Transpose);
  const bool swaps = swap != nullptr && permutationOf(*swap) == batchAndChannelsSwapped();
  return swaps ? soleProducer(swap->input(0), op) : nullptr;
}

// DepthToSpace(Swap(Conv(Swap(SpaceToDepth(x))))) -> Swap(Conv<dilations = block>(Swap(x)))
//
// This is how TensorFlow's space to batch and back arrives. Each image of the larger batch holds
// the pixels that are a block apart, which are those that a dilated window sees together.
bool fuseDilatedConv(Node& toSpace, Rewriter& rewriter) {
  constexpr int64_t kLargestBlock = 1 << 16;
  const Node* conv = producerBehindSwap(toSpace.input(0), Op::Conv);
  const Node* toDepth =
      conv != nullptr ? producerBehindSwap(conv->input(0), Op::SpaceToDepth) : nullptr;
  const auto window = conv != nullptr ? windowOf(*conv) : std::nullopt;
  const int64_t block = toSpace.intAttribute("blocksize", 0);
  if (toDepth == nullptr || toDepth->intAttribute("blocksize", 0) != block || block < 1 ||
      block > kLargestBlock || toSpace.stringAttribute("mode", "DCR") != "DCR" ||
      toDepth->stringAttribute("mode", "DCR") != "DCR" || !window || window->isPadded() ||
      window->isStrided() || window->isDilated() || isInQuantizedGroup(*conv) ||
      !rewriter.has(Op::Transpose)) {
    return false;
  }
  Values inputs = conv->inputs();
  inputs[0] = rewriter.transpose(toDepth->input(0), batchAndChannelsSwapped());
  const Node& dilated = rewriter.createLike(*conv, inputs, {{"dilations", Ints{block, block}}});
  rewriter.replaceNode(toSpace, {rewriter.transpose(dilated.output(), batchAndChannelsSwapped())});
  return true;
}

}  // namespace

void addDilationRules(RuleSet& rules) {
  /// As TensorFlow exports it. The Conv has no stride, dilation or padding of its own.
  rules.add({.name = "fuse-dilated-conv",
             .summary = "Turn space to batch, Conv and batch to space into a dilated Conv",
             .roots = {Op::DepthToSpace},
             .apply = fuseDilatedConv});
}

}  // namespace onnxopt::fuse
