#include "passes/simplify/layout_chains.h"

#include <algorithm>
#include <array>

#include "ir/ops/operands.h"
#include "passes/consumers/consumer_faults.h"
#include "passes/framework/match.h"
#include "passes/framework/reshaping.h"
#include "passes/framework/rewriter.h"
#include "passes/simplify/shuffle.h"

namespace onnxopt::simplify {
namespace {

constexpr size_t kLongestChain = 6;

bool changesLayout(Op op) { return isReshaping(op) || op == Op::Transpose; }

/// At most a reshape, a Transpose and a reshape.
struct Route {
  Reshaping before = {};
  /// Empty for no Transpose.
  Ints permutation = {};
  Reshaping after = {};

  Value* apply(Builder& builder, Value* x) const {
    return after.apply(builder, transposeIfNeeded(builder, before.apply(builder, x), permutation));
  }
};

/// `frame` with `sizes` in place of its dimensions other than 1, if there are as many.
std::optional<Dims> fill(Dims frame, const Dims& sizes) {
  if (std::ssize(frame) - std::ranges::count(frame, Dim(1)) != std::ssize(sizes)) {
    return std::nullopt;
  }
  auto next = sizes.begin();
  for (Dim& dim : frame) {
    if (dim != 1) dim = *next++;
  }
  return frame;
}

/// The permutation from `from` to `to` that puts the axes other than 1 into `order`.
Ints permutationBetween(const Dims& from, const Dims& to, const Ints& order) {
  Ints units;
  Ints others;
  for (int64_t axis = 0; axis < std::ssize(from); ++axis) {
    (from[axis] == 1 ? units : others).push_back(axis);
  }
  auto nextUnit = units.begin();
  auto nextOther = order.begin();
  Ints permutation;
  for (const Dim dim : to) permutation.push_back(dim == 1 ? *nextUnit++ : others[*nextOther++]);
  return permutation;
}

/// Looks for a route that reorders like `shuffle` and takes exactly `reshapes` reshapes. The
/// Transpose borrows its axes of size 1 from either end, so that it can do without a reshape there.
std::optional<Route> routeThrough(const Builder& builder, const Dims& from, const Shuffle& shuffle,
                                  const Dims& to, int reshapes) {
  const Dims source = shuffle.inverse().sizes();
  const std::array<std::pair<const Dims*, const Dims*>, 4> frames{
      {{&from, &to}, {&to, &to}, {&from, &from}, {&source, &source}}};
  for (const auto& [inputFrame, outputFrame] : frames) {
    if (inputFrame->size() != outputFrame->size()) continue;
    const auto input = fill(*inputFrame, source);
    const auto output = fill(*outputFrame, shuffle.sizes());
    if (!input || !output || (*input != from) + (*output != to) != reshapes) continue;
    const auto before = planReshape(builder, from, *input);
    const auto after = planReshape(builder, *output, to);
    if (before && after) {
      return Route{*before, permutationBetween(*input, *output, shuffle.order()), *after};
    }
  }
  return std::nullopt;
}

/// The shortest route with a Transpose, if it has at most `mostNodes` nodes. Of equally short ones
/// it prefers one that ends in the Transpose, which a runtime can fold into a MatMul that follows.
std::optional<Route> shortestRoute(const Builder& builder, const Dims& from, const Shuffle& shuffle,
                                   const Dims& to, int mostNodes) {
  if (mostNodes < (from.size() == to.size() ? 1 : 2)) return std::nullopt;
  std::optional<Shuffle> alongInput = shuffle.inverse().cutAlong(from);
  if (alongInput) alongInput = alongInput->inverse();
  const std::array<std::optional<Shuffle>, 4> factorings{
      shuffle.cutAlong(to), alongInput, shuffle,
      alongInput ? alongInput->cutAlong(to) : std::nullopt};
  for (int reshapes = 0; reshapes < std::min(mostNodes, 3); ++reshapes) {
    for (const std::optional<Shuffle>& factoring : factorings) {
      if (!factoring) continue;
      if (auto route = routeThrough(builder, from, *factoring, to, reshapes)) return route;
    }
  }
  return std::nullopt;
}

/// `chain` lists its last node first.
std::optional<Shuffle> shuffleOf(std::span<const Node* const> chain) {
  std::optional<Shuffle> shuffle = Shuffle();
  for (auto node = chain.rbegin(); node != chain.rend() && shuffle; ++node) {
    if (!(*node)->is(Op::Transpose)) continue;
    const Dims* shape = (*node)->input(0)->shape();
    const auto permutation = permutationOf(**node);
    if (shape == nullptr || !permutation) return std::nullopt;
    shuffle = shuffle->thenTranspose(*shape, *permutation);
  }
  return shuffle;
}

/// A better way to do what `chain` does, of whose nodes the first `dying` would go.
std::optional<Route> improve(const Builder& builder, std::span<const Node* const> chain,
                             size_t dying) {
  const auto transposes = std::ranges::count(chain.first(dying), Op::Transpose, &Node::op);
  const Dims* from = chain.back()->input(0)->shape();
  const Dims& to = *chain.front()->output()->shape();
  const auto shuffle = from != nullptr ? shuffleOf(chain) : std::nullopt;
  if (!shuffle) return std::nullopt;
  if (shuffle->movesNothing()) {
    if (chain.size() == 1 && transposes == 0 && *from != to) return std::nullopt;
    const auto reshaping = planReshape(builder, *from, to);
    return reshaping ? std::optional(Route{.before = *reshaping}) : std::nullopt;
  }
  if (transposes == 0 || chain.size() == 1) return std::nullopt;
  const int mostNodes = std::max(static_cast<int>(dying) - (transposes > 1 ? 0 : 1), 1);
  return shortestRoute(builder, *from, *shuffle, to, mostNodes);
}

// Unsqueeze(Unsqueeze(x)) -> Unsqueeze(x)
// Reshape(Transpose(Reshape(k: [b, h, s, d], [b*h, s, d])), [b, h, d, s]) -> Transpose(k)
//
// The shapes at the two ends and the Shuffle between them say all that a chain does. The result has
// fewer nodes, or as many with fewer Transposes, or is one node that skips an operand which others
// still read. A Transpose that stays for other readers is never repeated.
bool shortenLayoutChain(Node& last, Rewriter& rewriter) {
  if (last.output()->shape() == nullptr || !isMovable(last.output()->dtype())) return false;
  absl::InlinedVector<const Node*, kLongestChain> chain{&last};
  size_t dying = 1;
  while (chain.size() == dying && chain.size() < kLongestChain) {
    const Value* operand = chain.back()->input(0);
    if (operand->producer() == nullptr || !changesLayout(operand->producer()->op())) break;
    if (soleProducer(operand) != nullptr) ++dying;
    chain.push_back(operand->producer());
  }
  for (; !chain.empty(); chain.pop_back()) {
    if (const auto route = improve(rewriter, chain, std::min(dying, chain.size()))) {
      rewriter.replaceNode(last, {route->apply(rewriter, chain.back()->input(0))});
      return true;
    }
  }
  return false;
}

// Transpose(Transpose(x)) -> Transpose(x), or x
//
// Permutations compose whatever the shape and the type, even unknown ones.
bool mergeTransposes(Node& outer, Rewriter& rewriter) {
  const Node* inner = outer.input(0)->producerIf(Op::Transpose);
  if (inner == nullptr) return false;
  const auto first = permutationOf(*inner);
  const auto second = permutationOf(outer);
  if (!first || !second || first->size() != second->size()) return false;
  Ints both = permuted(*first, *second);
  rewriter.replaceNode(outer, {transposeIfNeeded(rewriter, inner->input(0), std::move(both))});
  return true;
}

/// Whether the target of `reshape` would mean the same with `source` as the input.
bool targetSuits(const Node& reshape, const Value* source) {
  if (reshape.intAttribute("allowzero", 0) != 0) return true;
  const std::optional<Dims> target = contentsOf(reshape.input(1));
  if (!target) return false;
  for (int64_t axis = 0; axis < std::ssize(*target); ++axis) {
    const Dim entry = (*target)[axis];
    const Dim before = dimensionOf(reshape.input(0), axis);
    const Dim after = dimensionOf(source, axis);
    if (entry == -1 || entry.isPositive() || before == after) continue;
    if (!zeroImpliesZero(entry, before) || !zeroImpliesZero(entry, after)) return false;
  }
  return true;
}

// Reshape(Reshape(x), target) -> Reshape(x, target)
//
// For the targets that have to be computed, and for inputs of unknown shape. Only an entry that is
// 0 looks at the input's shape, so each that may be must copy the same dimension as before.
bool bypassReshape(Node& reshape, Rewriter& rewriter) {
  const Node* inner = reshape.input(0)->producer();
  if (inner == nullptr || !isReshaping(inner->op()) || !targetSuits(reshape, inner->input(0))) {
    return false;
  }
  rewriter.setInput(reshape, 0, inner->input(0));
  return true;
}

// Reshape<allowzero = 1>(x, target) -> Reshape(x, target), where no entry can be 0
//
// Some runtimes refuse the attribute, and it keeps equal Reshapes apart.
bool dropAllowZero(Node& reshape, Rewriter& rewriter) {
  if (reshape.intAttribute("allowzero", 0) == 0) return false;
  const std::optional<Dims> target = contentsOf(reshape.input(1));
  const auto isNeverZero = [](Dim entry) { return entry == -1 || entry.isPositive(); };
  if (!target || !std::ranges::all_of(*target, isNeverZero)) return false;
  rewriter.removeAttribute(reshape, "allowzero");
  return true;
}

}  // namespace

void addLayoutChainRules(RuleSet& rules) {
  rules.add({.name = "merge-transposes",
             .summary = "Compose two Transposes",
             .roots = {Op::Transpose},
             .apply = mergeTransposes});
  /// At most a reshape, a Transpose and a reshape remain. Fewer nodes or fewer Transposes. Targets
  /// must be constants, with -1 only where it is unambiguous.
  rules.add({.name = "shorten-layout-chain",
             .summary = "Reduce a run of reshapes and Transposes to its minimum",
             .roots = opsWhere(changesLayout),
             .apply = shortenLayoutChain});
  /// No entry of the target copies a dimension that differs.
  rules.add({.name = "bypass-reshape",
             .summary = "Skip a reshape in front of a Reshape with a computed target",
             .roots = {Op::Reshape},
             .apply = bypassReshape});
  rules.add({.name = "drop-allowzero",
             .summary = "Remove allowzero where the target holds no 0",
             .roots = {Op::Reshape},
             .apply = dropAllowZero});
}

}  // namespace onnxopt::simplify
