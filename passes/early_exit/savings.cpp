#include "passes/early_exit/savings.h"

#include <algorithm>
#include <functional>
#include <numeric>

#include "ir/ops/flops.h"
#include "ir/structure.h"

namespace onnxopt::early_exit {
namespace {

/// Conditions, none implying another, under each of which a value is not needed. Innermost first.
using Excuses = absl::InlinedVector<ConditionId, 4>;

/// Forgetting the outermost excuses keeps the sweep linear, and can only understate a saving.
constexpr size_t kMostExcuses = 4;
/// Testing a condition reads all of it a few times.
constexpr double kLeastFlopsPerElement = 16;

void addExcuse(Excuses& excuses, ConditionId id, const ImplicationTree& tree) {
  const auto covers = [&](ConditionId other) { return tree.implies(id, other); };
  if (id == kNever || std::ranges::any_of(excuses, covers)) return;
  const auto isCovered = [&](ConditionId other) { return tree.implies(other, id); };
  excuses.erase(std::ranges::remove_if(excuses, isCovered).begin(), excuses.end());
  if (excuses.size() < kMostExcuses) excuses.push_back(id);
}

Excuses withInnermost(ConditionId id, const Excuses& outer, const ImplicationTree& tree) {
  Excuses excuses{id};
  for (const ConditionId other : outer) addExcuse(excuses, other, tree);
  return excuses;
}

Excuses intersect(const Excuses& a, const Excuses& b, const ImplicationTree& tree) {
  Excuses both;
  for (const ConditionId x : a) {
    for (const ConditionId y : b) addExcuse(both, tree.commonAncestor(x, y), tree);
  }
  return both;
}

std::vector<double> flopsByExcuse(const DataFlow& flow, const Choices& choices) {
  const ImplicationTree& tree = choices.tree();
  std::vector<std::optional<Excuses>> excusesOf(flow.size());
  const auto demand = [&](const Value* value, const Excuses& excuses) {
    const std::optional<Step> producer = flow.producerOf(value);
    if (!producer) return;
    std::optional<Excuses>& known = excusesOf[*producer];
    known = known ? intersect(*known, excuses, tree) : excuses;
  };
  for (const Use& output : flow.graph().returnNode().operands()) demand(output.value(), {});

  std::vector<double> flops(tree.size());
  for (Step step = flow.size(); step-- > 0;) {
    const Excuses own =
        isSkippable(flow.node(step)) ? excusesOf[step].value_or(Excuses()) : Excuses();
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
  if (!node.is(op::If)) return flops;
  for (const Graph* branch : node.subgraphs()) flops = std::min(flops, estimateFlops(*branch));
  return flops;
}

Savings::Savings(const DataFlow& flow, const Choices& choices, double leastFlops)
    : choices_(choices),
      leastFlops_(leastFlops),
      own_(flopsByExcuse(flow, choices)),
      families_(own_.size()),
      tested_(own_.size()) {
  for (ConditionId id = 0; id < own_.size(); ++id) {
    families_[choices.tree().familyOf(id)] += own_[id];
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
