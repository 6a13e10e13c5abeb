#include "passes/fuse/window_padding.h"

#include <algorithm>
#include <limits>

#include "ir/ops/operands.h"
#include "ir/ops/window.h"
#include "passes/consumers/consumer_faults.h"
#include "passes/framework/match.h"
#include "passes/framework/reshaping.h"
#include "passes/framework/rewriter.h"

namespace onnxopt::fuse {
namespace {

/// The number that `window` pads with.
std::optional<double> ownFillOf(const Node& window) {
  if (window.is(Op::ConvInteger) && window.input(2) != nullptr) return scalarOf(window.input(2));
  return 0;
}

/// The `pads` that `window` needs to do without `padding`, which must spare batch and channels.
std::optional<Ints> combinedPads(const Window& window, const ConstantPadding& padding) {
  const size_t rank = padding.amounts.size() / 2;
  if (window.padsAutomatically || rank < 3 || rank != window.rank() + kFirstSpatialAxis)
    return std::nullopt;
  Ints pads;
  for (size_t i = 0; i < padding.amounts.size(); ++i) {
    if (i % rank >= 2) {
      pads.push_back(padding.amounts[i]);
    } else if (padding.amounts[i] != 0) {
      return std::nullopt;
    }
  }
  for (size_t i = 0; i < pads.size(); ++i) {
    const int64_t own = window.pads[i];
    if (own < 0 || own > std::numeric_limits<int32_t>::max()) return std::nullopt;
    pads[i] += own;
  }
  return pads;
}

/// Whether an AveragePool with `pads` sees the same windows, each with an element of the input in
/// it.
bool poolTakes(const Node& pool, const Window& window, const Ints& pads) {
  if (window.roundsUp || window.isDilated()) return false;
  for (size_t i = 0; i < pads.size(); ++i) {
    if (pads[i] >= window.kernel[i % window.rank()].constant().value_or(0)) return false;
  }
  if (risksFault("empty-pool", pool)) return false;
  // The zeros of a Pad count in an average, so the pool's own must count too.
  return pool.intAttribute("count_include_pad", 0) != 0 || !window.isPadded();
}

/// The padding of the input of `window`, on its axes, even if a Transpose follows the Pad.
std::optional<ConstantPadding> paddingBefore(const Node& window) {
  const Node* transpose = soleProducer(window.input(0), Op::Transpose);
  auto padding = constantPaddingOf(
      (transpose != nullptr ? transpose->input(0) : window.input(0))->producerIf(Op::Pad));
  if (!padding || transpose == nullptr) return padding;
  const auto permutation = permutationOf(*transpose);
  if (!permutation) return std::nullopt;
  Ints order = *permutation;
  for (const int64_t axis : *permutation) order.push_back(axis + std::ssize(*permutation));
  padding->amounts = permuted(padding->amounts, order);
  return padding;
}

// Conv(Pad(x)) -> Conv<pads>(x), and the same for AveragePool.
//
// Exact where the Pad adds the number that the operator's own padding stands for. MaxPool
// is left out: see max-pool-of-nothing among the faults of consumers.
bool fusePadIntoWindow(Node& window, Rewriter& rewriter) {
  const auto padding = paddingBefore(window);
  if (!padding || ownFillOf(window) != padding->fill) return false;
  const auto geometry = windowOf(window);
  auto pads = geometry ? combinedPads(*geometry, *padding) : std::nullopt;
  const bool isPool = window.is(Op::AveragePool);
  if (!pads || (isPool && !poolTakes(window, *geometry, *pads))) return false;
  const Node* transpose = window.input(0)->producerIf(Op::Transpose);
  rewriter.setInput(
      window, 0,
      transpose != nullptr ? rewriter.createLike(*transpose, {padding->x}).output() : padding->x);
  rewriter.removeAttribute(window, "auto_pad");
  rewriter.setAttribute(window, "pads", std::move(*pads));
  if (isPool) rewriter.setAttribute(window, "count_include_pad", int64_t{1});
  return true;
}

// Pad(Pad(x, a), b) -> Pad(x, a + b), where both add the same number.
bool mergePads(Node& node, Rewriter& rewriter) {
  const auto inner = constantPaddingOf(soleProducer(node.input(0), Op::Pad));
  auto outer = inner ? constantPaddingOf(&node) : std::nullopt;
  if (!outer || outer->fill != inner->fill || outer->amounts.size() != inner->amounts.size()) {
    return false;
  }
  Ints& amounts = outer->amounts;
  std::ranges::transform(amounts, inner->amounts, amounts.begin(), std::plus());
  if (rewriter.opset() < 11) {
    rewriter.setInput(node, 0, inner->x);
    rewriter.setAttribute(node, "pads", std::move(amounts));
    return true;
  }
  Values inputs{inner->x, rewriter.list(amounts)};
  if (node.input(2) != nullptr) inputs.push_back(node.input(2));
  rewriter.setInputs(node, inputs);
  return true;
}

}  // namespace

void addWindowPaddingRules(RuleSet& rules) {
  /// Conv, ConvInteger or AveragePool. It adds zeros or the zero point to spatial axes only. A
  /// Transpose may stand between. No cropping and no `SAME` padding. For the pool: less than a
  /// kernel, on axes that cannot be empty, with no `ceil_mode` or dilation.
  rules.add({.name = "fuse-pad",
             .summary = "Make a Pad the padding of the convolution or pool after it",
             .roots = {Op::Conv, Op::ConvInteger, Op::AveragePool},
             .apply = fusePadIntoWindow});
  /// Neither crops.
  rules.add({.name = "merge-pads",
             .summary = "Merge two Pads that add the same number",
             .roots = {Op::Pad},
             .apply = mergePads});
}

}  // namespace onnxopt::fuse
