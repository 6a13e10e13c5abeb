#include "passes/fuse/clamps.h"

#include <algorithm>
#include <array>
#include <limits>

#include "ir/ops/operands.h"
#include "passes/consumers/consumer_faults.h"
#include "passes/framework/match.h"
#include "passes/framework/rewriter.h"

namespace onnxopt::fuse {
namespace {

constexpr double kUnbounded = std::numeric_limits<double>::infinity();

/// A bound of Clip. One that is left out is the type's largest number, which infinity becomes.
std::optional<double> boundOf(const Node& clip, size_t input, std::string_view name, double sign) {
  if (clip.input(input) != nullptr) return scalarOf(clip.input(input));
  if (const auto* bound = clip.attribute<float>(name)) return *bound;
  const DType dtype = clip.output()->dtype();
  if (isInteger(dtype)) return sign * kUnbounded;
  if (dtype == DType::Float) return sign * std::numeric_limits<float>::max();
  // For other types it depends on the opset, and on the type that a runtime computes in.
  return std::nullopt;
}

Value* createClamp(const Clamp& clamp, Rewriter& rewriter) {
  const auto& [x, low, high] = clamp;
  const auto bound = [&](double number) { return rewriter.scalar(clamp.x->dtype(), number); };
  if (high == kUnbounded && low == -kUnbounded) return x;
  if (high == kUnbounded && low == 0 && isFloat(x->dtype())) return rewriter.create(Op::Relu, {x});
  // Before opset 8, Min and Max do not broadcast.
  if (rewriter.opset() >= 8) {
    if (high == kUnbounded) return rewriter.create(Op::Max, {x, bound(low)});
    if (low == -kUnbounded) return rewriter.create(Op::Min, {x, bound(high)});
  }
  if (rewriter.opset() >= 11) return rewriter.create(Op::Clip, {x, bound(low), bound(high)});
  return rewriter.create(Op::Clip, {x},
                         {{"min", static_cast<float>(low)}, {"max", static_cast<float>(high)}});
}

// Clip(Clip(x, a, b), c, d) -> Clip(x, Clip(a, c, d), Clip(b, c, d))
//
// Exact, also for ranges that do not overlap: a clamp never decreases, and passes NaN on.
bool mergeClamps(Node& node, Rewriter& rewriter) {
  // Shape inference follows integers through Min and Max, but not through Clip.
  if (!hasKernel(Op::Clip, node.output()->dtype(), rewriter.opset()) || node.output()->contents) {
    return false;
  }
  const auto outer = clampOf(node);
  const Node* producer = outer ? soleProducer(outer->x) : nullptr;
  const auto inner = producer != nullptr ? clampOf(*producer) : std::nullopt;
  if (!inner) return false;
  const Clamp merged{inner->x, std::clamp(inner->low, outer->low, outer->high),
                     std::clamp(inner->high, outer->low, outer->high)};
  const auto isMerged = [&](const Clamp& c) {
    return c.low == merged.low && c.high == merged.high;
  };
  if (isMerged(*inner)) {
    rewriter.replaceNode(node, {outer->x});
  } else if (isMerged(*outer)) {
    rewriter.setInput(node, node.input(0) == outer->x ? 0 : 1, inner->x);
  } else {
    const auto isAtHand = [&](Op op) { return rewriter.has(op); };
    if (!std::ranges::all_of(std::array{Op::Clip, Op::Max, Op::Min, Op::Relu}, isAtHand))
      return false;
    rewriter.replaceNode(node, {createClamp(merged, rewriter)});
  }
  return true;
}

}  // namespace

std::optional<Clamp> clampOf(const Node& node) {
  std::optional<Clamp> clamp;
  if (node.is(Op::Relu)) {
    clamp = {node.input(0), 0, kUnbounded};
  } else if (const auto max = scalarOperationOf(&node, Op::Max)) {
    clamp = {max->x, max->number, kUnbounded};
  } else if (const auto min = scalarOperationOf(&node, Op::Min)) {
    clamp = {min->x, -kUnbounded, min->number};
  } else if (node.is(Op::Clip)) {
    const auto low = boundOf(node, 1, "min", -1);
    const auto high = boundOf(node, 2, "max", 1);
    if (low && high) clamp = {node.input(0), *low, *high};
  }
  // A bound that is NaN fails this too.
  return clamp && clamp->low <= clamp->high ? clamp : std::nullopt;
}

void addClampRules(RuleSet& rules) {
  /// Constant bounds in order. Types other than float need opset 12.
  rules.add({.name = "merge-clamps",
             .summary = "Merge two of Relu, Clip, Min and Max",
             .roots = {Op::Relu, Op::Clip, Op::Min, Op::Max},
             .apply = mergeClamps});
}

}  // namespace onnxopt::fuse
