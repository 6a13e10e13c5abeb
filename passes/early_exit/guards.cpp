#include "passes/early_exit/guards.h"

#include <algorithm>

#include "ir/ops/operands.h"

namespace onnxopt::early_exit {
namespace {

/// A backward sweep in which each reader tells a value's producer when it can do without it.
class GuardAssigner {
 public:
  GuardAssigner(const Analysis& analysis, const Placeholders& placeholders)
      : flow_(analysis.flow),
        choices_(analysis.choices),
        savings_(analysis.savings),
        placeholders_(placeholders),
        demands_(flow_.size()),
        guards_{.of = std::vector<ConditionId>(flow_.size(), kNever)} {}

  Guards run(const std::vector<bool>& alwaysRuns) && {
    for (const Use& output : flow_.graph().returnNode().operands()) need(output.value(), kNever);
    for (Step step = flow_.size(); step-- > 0;) {
      if (!alwaysRuns[step] && isSkippable(flow_.node(step))) {
        guards_.of[step] = savings_.tested(demands_[step].value_or(kNever));
      }
      for (size_t i = 0; i < flow_.reads(step).size(); ++i) visitRead(step, i);
    }
    for (Step step = 0; step < flow_.size(); ++step) {
      if (isFree(step)) guards_.of[step] = kNever;
    }
    return std::move(guards_);
  }

 private:
  void need(const Value* value, ConditionId unless) {
    const std::optional<Step> producer = flow_.producerOf(value);
    if (!producer) return;
    std::optional<ConditionId>& demand = demands_[*producer];
    demand = demand ? choices_.tree().commonAncestor(*demand, unless) : unless;
  }

  void visitRead(Step step, size_t input) {
    const Value* value = flow_.reads(step)[input];
    const Choice* choice = choices_.ignoring(step, input);
    const ConditionId inner = choice != nullptr ? savings_.tested(choice->condition) : kNever;
    if (!flow_.producerOf(value) || !isBetter(inner, guards_.of[step])) {
      return need(value, guards_.of[step]);
    }
    need(value, inner);
    need(choices_.condition(inner).root, kNever);
    secureShape(*value, *flow_.node(step).input(choice->selector));
  }

  /// A node has one guard, so where two unrelated conditions would skip it, that which saves
  /// more in all wins.
  bool isBetter(ConditionId inner, ConditionId outer) const {
    if (choices_.tree().implies(inner, outer)) return false;
    return outer == kNever || savings_.ofTree(inner) >= savings_.ofTree(outer);
  }

  /// An ignored input still broadcasts the result, except along axes that the selector spans.
  void secureShape(const Value& ignored, const Value& selector) {
    const Dims& shape = *ignored.shape();
    bool matters = false;
    for (int64_t axis = -std::ssize(shape); axis < 0; ++axis) {
      const Dim dim = dimensionOf(&ignored, axis);
      matters |= dim != dimensionOf(&selector, axis) && !placeholders_.prerequisitesOf(dim).empty();
    }
    if (!matters || !guards_.exact.insert(&ignored).second) return;
    for (const Dim dim : shape) {
      for (const Step prerequisite : placeholders_.prerequisitesOf(dim)) {
        demands_[prerequisite] = kNever;
        guards_.prerequisites.emplace_back(prerequisite, *flow_.producerOf(&ignored));
      }
    }
  }

  /// Shape arithmetic and picking a threshold cost less than passing them out of a branch, which
  /// would also hide them from inference.
  bool isFree(Step step) const {
    const auto isAlwaysThere = [&](const Value* value) {
      const std::optional<Step> producer = flow_.producerOf(value);
      return !producer || guards_.of[*producer] == kNever;
    };
    const Value* output = flow_.node(step).output();
    if (output == nullptr || output->shape() == nullptr || flow_.flops(step) > 1) return false;
    return (output->contents != nullptr || product(*output->shape()) == 1) &&
           std::ranges::all_of(flow_.reads(step), isAlwaysThere);
  }

  const DataFlow& flow_;
  const Choices& choices_;
  const Savings& savings_;
  const Placeholders& placeholders_;
  /// By step: the weakest condition under which no reader so far needs the node.
  std::vector<std::optional<ConditionId>> demands_;
  Guards guards_;
};

}  // namespace

Guards assignGuards(const Analysis& analysis, const Placeholders& placeholders,
                    const std::vector<bool>& alwaysRuns) {
  return GuardAssigner(analysis, placeholders).run(alwaysRuns);
}

}  // namespace onnxopt::early_exit
