#include "passes/early_exit/choices.h"

#include <algorithm>
#include <tuple>

#include "ir/ops/operands.h"

namespace onnxopt::early_exit {

Choices::Choices(const DataFlow& flow) : flow_(flow), flags_(flow), choices_(flow.size()) {
  for (Step step = 0; step < flow.size(); ++step) noteDataSelector(flow.node(step));
  for (Step step = 0; step < flow.size(); ++step) addChoices(step);
}

const Choice* Choices::ignoring(Step step, size_t input) const {
  const auto found = std::ranges::find(choices_[step], input, &Choice::ignored);
  return found != choices_[step].end() ? &*found : nullptr;
}

void Choices::noteDataSelector(const Node& node) {
  if (node.is(Op::Where)) dataSelectors_.insert(flags_.of(node.input(0)).root);
  if (node.is(Op::Mul) && !flags_.decidingTruthOf(node)) {
    for (Value* input : node.inputs()) dataSelectors_.insert(flags_.of(input).root);
  }
}

void Choices::addChoices(Step step) {
  const Node& node = flow_.node(step);
  if (node.is(Op::Where) && isDecision(node, 0)) {
    add(step, 0, 2, true);
    add(step, 0, 1, false);
  }
  const std::optional<bool> deciding = flags_.decidingTruthOf(node);
  if (!deciding && !node.is(Op::Mul)) return;
  const bool truth = deciding.value_or(false);
  const std::optional<size_t> selector = selectorOf(node, truth);
  if (!selector) return;
  add(step, *selector, 1 - *selector, truth);
  if (deciding) {
    const ConditionId parent = at(step).front().condition;
    idOf({node.output(), truth}, parent);
    const Value* firstFlag = firstFlagOf(parent);
    firstFlags_[node.output()] = firstFlag;
  }
}

void Choices::add(Step step, size_t selector, size_t ignored, bool truth) {
  const Flag flag = flags_.of(flow_.node(step).input(selector));
  choices_[step].push_back({selector, ignored, idOf(flag.whenAll(truth)), flag.isRowForRow});
}

bool Choices::isDecision(const Node& node, size_t input) const {
  const Flag flag = flags_.of(node.input(input));
  if (flag.kind == Flag::Kind::Data || flag.isFixed()) return false;
  const auto hasShape = [](const Value* value) { return value->shape() != nullptr; };
  if (!hasShape(flag.root) || !std::ranges::all_of(node.inputs(), hasShape)) return false;
  const Dim count = product(*flag.root->shape());
  // Names will do here: any flag may guard a branch, but only some are worth one.
  return count == 1 || asDeclared(count) == asDeclared(dimensionOf(node.output(), 0)) ||
         (flag.isBinary() && flow_.isLearned(flag.root));
}

// In Or(done, sure) either input could make the other needless, but only `done` is known in time.
// It is the one that has been running for longer, or that selects data, or that is cheaper to
// reach.
std::optional<size_t> Choices::selectorOf(const Node& node, bool truth) {
  const bool first = isDecision(node, 0);
  const bool second = isDecision(node, 1);
  if (!first && !second) return std::nullopt;
  if (first != second) return first ? 0 : 1;
  const auto merit = [&](size_t input) {
    const Condition condition = flags_.of(node.input(input)).whenAll(truth);
    return std::tuple(tree_.depthOf(idOf(condition)), dataSelectors_.contains(condition.root),
                      -flow_.depthOf(condition.root));
  };
  const auto firstMerit = merit(0);
  return firstMerit >= merit(1) ? 0 : 1;
}

ConditionId Choices::idOf(Condition condition, ConditionId parent) {
  const auto [entry, isNew] = ids_.try_emplace({condition.root, condition.truth}, tree_.size());
  if (isNew) {
    tree_.add(parent);
    conditions_.push_back(condition);
  }
  return entry->second;
}

const Value* Choices::firstFlagOf(const Value* root) const {
  const auto found = firstFlags_.find(root);
  return found != firstFlags_.end() ? found->second : root;
}

}  // namespace onnxopt::early_exit
