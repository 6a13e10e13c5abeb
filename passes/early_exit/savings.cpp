#include "passes/early_exit/savings.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "ir/ops/flops.h"
#include "ir/structure.h"

namespace onnxopt::early_exit {
namespace {

/// Conditions, none implying another, under each of which a value is not needed. Innermost first.
using SkipConditions = absl::InlinedVector<ConditionId, 4>;

/// Forgetting the outermost conditions keeps the sweep linear, and can only understate a saving.
constexpr size_t kMostSkipConditions = 4;
/// Testing a condition reads all of it a few times.
constexpr double kLeastFlopsPerElement = 16;

void addSkipCondition(SkipConditions& conditions, ConditionId id, const ImplicationTree& tree) {
  const auto covers = [&](ConditionId other) { return tree.implies(id, other); };
  if (id == kNever || std::ranges::any_of(conditions, covers)) return;
  const auto isCovered = [&](ConditionId other) { return tree.implies(other, id); };
  conditions.erase(std::ranges::remove_if(conditions, isCovered).begin(), conditions.end());
  if (conditions.size() < kMostSkipConditions) conditions.push_back(id);
}

SkipConditions withInnermost(ConditionId id, const SkipConditions& outer,
                             const ImplicationTree& tree) {
  SkipConditions conditions{id};
  for (const ConditionId other : outer) addSkipCondition(conditions, other, tree);
  return conditions;
}

SkipConditions intersect(const SkipConditions& a, const SkipConditions& b,
                         const ImplicationTree& tree) {
  SkipConditions both;
  for (const ConditionId x : a) {
    for (const ConditionId y : b) addSkipCondition(both, tree.commonAncestor(x, y), tree);
  }
  return both;
}

std::vector<double> flopsByCondition(const DataFlow& flow, const Choices& choices) {
  const ImplicationTree& tree = choices.tree();
  std::vector<std::optional<SkipConditions>> conditionsOf(flow.size());
  const auto demand = [&](const Value* value, const SkipConditions& conditions) {
    const std::optional<Step> producer = flow.producerOf(value);
    if (!producer) return;
    std::optional<SkipConditions>& known = conditionsOf[*producer];
    known = known ? intersect(*known, conditions, tree) : conditions;
  };
  for (const Use& output : flow.graph().returnNode().operands()) demand(output.value(), {});

  std::vector<double> flops(tree.size());
  for (Step step = flow.size(); step-- > 0;) {
    const SkipConditions own = isSkippable(flow.node(step))
                                   ? conditionsOf[step].value_or(SkipConditions())
                                   : SkipConditions();
    for (const ConditionId id : own) flops[id] += skippableFlops(flow, step);
    for (size_t i = 0; i < flow.reads(step).size(); ++i) {
      const Choice* choice = choices.ignoring(step, i);
      demand(flow.reads(step)[i],
             choice != nullptr ? withInnermost(choice->condition, own, tree) : own);
    }
  }
  return flops;
}

}  // namespace

bool isSkippable(const Node& node) {
  const auto hasNoOtherPurpose = [](const Node& each) {
    return !each.isPinned() && each.outputCount() > 0;
  };
  return hasNoOtherPurpose(node) && !holdsNode(node, std::not_fn(hasNoOtherPurpose));
}

double skippableFlops(const DataFlow& flow, Step step) {
  const Node& node = flow.node(step);
  double flops = flow.flops(step);
  if (!node.is(Op::If)) return flops;
  for (const Graph* branch : node.subgraphs()) flops = std::min(flops, estimateFlops(*branch));
  return flops;
}

Savings::Savings(const DataFlow& flow, const Choices& choices, double leastFlops)
    : choices_(choices),
      leastFlops_(leastFlops),
      own_(flopsByCondition(flow, choices)),
      trees_(own_.size()),
      tested_(own_.size()) {
  for (ConditionId id = 0; id < own_.size(); ++id) {
    trees_[choices.tree().treeOf(id)] += own_[id];
  }
  std::iota(tested_.begin(), tested_.end(), kNever);
  dropUnprofitable(own_);
}

bool Savings::dropUnprofitable(std::vector<double> flops) {
  const ImplicationTree& tree = choices_.tree();
  bool dropped = false;
  for (ConditionId id = tree.size() - 1; id != kNever; --id) {
    const Dims* shape = choices_.condition(id).root->shape();
    const Dim elements = shape != nullptr ? product(*shape) : Dim();
    const double testing =
        kLeastFlopsPerElement * (elements.isKnown() ? elements.estimate(kAssumedDimension) : 1);
    if (tested_[id] == id && flops[id] >= std::max(leastFlops_, testing)) continue;
    dropped |= tested_[id] == id;
    tested_[id] = kNever;
    flops[tree.parentOf(id)] += flops[id];
  }
  for (ConditionId id = 1; id < tree.size(); ++id) {
    if (tested_[id] != id) tested_[id] = tested_[tree.parentOf(id)];
  }
  return dropped;
}

}  // namespace onnxopt::early_exit
