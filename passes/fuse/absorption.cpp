#include "passes/fuse/absorption.h"

#include <algorithm>

#include "passes/framework/match.h"
#include "passes/framework/rewriter.h"
#include "passes/fuse/linearity.h"

namespace onnxopt::fuse {
namespace {

constexpr int kMostSteps = 64;
constexpr size_t kMostReadersOfMapped = 4;
constexpr size_t kMostSplitParts = 8;

/// An Affine that some readers of `value` want applied to it. That is possible once all of them do.
struct WantedMap {
  Value* value;
  Affine affine;
  size_t readers = 1;

  bool isWantedByAll() const { return readers == value->useCount(); }
};

/// The nodes to rebuild, readers before producers, and the values that are still to be seen to.
struct Plan {
  std::vector<Pushdown> pushdowns;
  std::vector<WantedMap> demands;
};

/// A depth-first search over the pushdowns that each node offers.
class Search {
 public:
  std::optional<Plan> from(Value* x, const Affine& affine) {
    return complete({.pushdowns = {}, .demands = {{x, affine}}});
  }
  bool sawMissingData() const { return sawMissingData_; }

 private:
  std::optional<Plan> complete(Plan plan) {
    if (plan.demands.empty()) return plan;
    if (++steps_ > kMostSteps) return std::nullopt;
    for (Pushdown& pushdown : takeNext(plan)) {
      Plan extended = plan;
      if (!extend(extended, std::move(pushdown))) continue;
      if (auto completed = complete(std::move(extended))) return completed;
    }
    return std::nullopt;
  }

  /// Removes the demands on one node from `plan`, and gives the ways to meet them.
  static std::vector<Pushdown> takeNext(Plan& plan) {
    // A Split comes last, when it is known which of its outputs are wanted.
    auto next = std::ranges::find_if(plan.demands, [](const WantedMap& demand) {
      return demand.isWantedByAll() && !demand.value->producer()->is(Op::Split);
    });
    if (next != plan.demands.end()) {
      auto pushdowns = pushdownsThrough(*next->value->producer(), next->affine);
      plan.demands.erase(next);
      return pushdowns;
    }
    next = std::ranges::find_if(plan.demands, &WantedMap::isWantedByAll);
    return next != plan.demands.end() ? takeSplit(plan, *next->value->producer())
                                      : std::vector<Pushdown>{};
  }

  static std::vector<Pushdown> takeSplit(Plan& plan, Node& split) {
    if (split.outputCount() > kMostSplitParts) return {};
    const auto isOnSplit = [&](const WantedMap& demand) {
      return demand.value->producer() == &split;
    };
    std::vector<const Affine*> affines(split.outputCount());
    for (const WantedMap& demand : plan.demands) {
      if (!isOnSplit(demand)) continue;
      if (!demand.isWantedByAll()) return {};
      affines[demand.value->index()] = &demand.affine;
    }
    auto pushdowns = pushdownsThroughSplit(split, affines);
    std::erase_if(plan.demands, isOnSplit);
    return pushdowns;
  }

  bool extend(Plan& plan, Pushdown pushdown) {
    if (std::ranges::count(plan.pushdowns, pushdown.node, &Pushdown::node) > 0) return false;
    for (const OperandMap& map : pushdown.operands) {
      Value* operand = pushdown.node->input(map.index);
      if (operand != nullptr && !demand(plan, operand, map.affine)) return false;
    }
    plan.pushdowns.push_back(std::move(pushdown));
    return true;
  }

  bool demand(Plan& plan, Value* value, const Affine& affine) {
    if (const TensorPtr& tensor = value->constant()) {
      sawMissingData_ |= tensor->isMissing();
      return !tensor->isMissing();
    }
    if (value->producer() == nullptr || value->useCount() > kMostReadersOfMapped) return false;
    const auto known = std::ranges::find(plan.demands, value, &WantedMap::value);
    if (known == plan.demands.end()) {
      plan.demands.push_back({value, affine});
      return true;
    }
    ++known->readers;
    return known->affine == affine;
  }

  int steps_ = 0;
  bool sawMissingData_ = false;
};

bool changesConstant(const Pushdown& pushdown, const OperandMap& map) {
  const Value* operand = pushdown.node->input(map.index);
  return operand == nullptr || operand->isConstant();
}

/// 16-bit values are often scaled just where they are to stay in range, so only a layer's own
/// weights may take a factor, with no value in between.
bool keepsRanges(const Plan& plan, DType dtype) {
  if (bitWidth(dtype) > 16) return true;
  const Node& node = *plan.pushdowns.front().node;
  return plan.pushdowns.size() == 1 && (hasWeightsAndBias(node) || node.is(Op::MatMul));
}

/// The bytes that the new constants take beyond those that they replace.
uint64_t growthOf(const Plan& plan, DType dtype) {
  uint64_t growth = 0;
  for (const Pushdown& pushdown : plan.pushdowns) {
    for (const OperandMap& map : pushdown.operands) {
      if (!changesConstant(pushdown, map)) continue;
      const Value* old = pushdown.node->input(map.index);
      if (old == nullptr || old->constant()->elementCount() == 1) {
        growth += map.affine.channels() * bitWidth(dtype) / 8;
      } else if (!old->hasOneUse()) {
        growth += old->constant()->byteSize();
      }
    }
  }
  return growth;
}

/// The constants that take in `step`, in the order of the plan's pushdowns and their operands.
std::optional<std::vector<TensorPtr>> newConstantsOf(const Plan& plan, const Node& step) {
  std::vector<TensorPtr> constants;
  for (const Pushdown& pushdown : plan.pushdowns) {
    for (const OperandMap& map : pushdown.operands) {
      if (!changesConstant(pushdown, map)) continue;
      const Value* old = pushdown.node->input(map.index);
      const TensorPtr tensor =
          old != nullptr ? old->constant()
                         : Tensor::scalar(pushdown.node->output()->dtype(), 0)->reshaped({1});
      if (!mayRewriteFor(step, *tensor)) return std::nullopt;
      constants.push_back(mapped(*tensor, map.affine));
      if (constants.back() == nullptr) return std::nullopt;
    }
  }
  return constants;
}

/// Rebuilds the plan's nodes where they stand, and gives the counterpart of `x`.
Value* rebuildAll(const Plan& plan, std::vector<TensorPtr> constants, Value* x,
                  Rewriter& rewriter) {
  std::vector<Node*> rebuilt(plan.pushdowns.size());
  const auto counterpartOf = [&](const Value* value) {
    const auto pushdown = std::ranges::find(plan.pushdowns, value->producer(), &Pushdown::node);
    return rebuilt[pushdown - plan.pushdowns.begin()]->output(value->index());
  };
  Values mappedValues{x};
  for (size_t i = plan.pushdowns.size(); i-- > 0;) {
    const Pushdown& pushdown = plan.pushdowns[i];
    Values inputs = pushdown.node->inputs();
    for (auto map = pushdown.operands.rbegin(); map != pushdown.operands.rend(); ++map) {
      inputs.resize(std::max(inputs.size(), map->index + 1));
      Value*& input = inputs[map->index];
      if (changesConstant(pushdown, *map)) {
        input = successorOf(input, std::move(constants.back()), rewriter);
        constants.pop_back();
      } else {
        mappedValues.push_back(input);
        input = counterpartOf(input);
      }
    }
    rewriter.setInsertionPoint(pushdown.node->graph(), pushdown.node);
    rebuilt[i] = &rewriter.createLike(*pushdown.node, inputs, pushdown.overrides);
  }
  // The other parts of a Split hold what they held.
  for (const Pushdown& pushdown : plan.pushdowns) {
    for (Value* output : pushdown.node->outputs()) {
      if (output != nullptr && std::ranges::count(mappedValues, output) == 0) {
        rewriter.replace(output, counterpartOf(output));
      }
    }
  }
  return counterpartOf(x);
}

}  // namespace

Value* absorbAffine(Value* x, const Affine& affine, Node& reader, Rewriter& rewriter) {
  if (x->producer() == nullptr || !x->hasOneUse()) return nullptr;
  Search search;
  const std::optional<Plan> plan = search.from(x, affine);
  if (!plan) {
    if (search.sawMissingData()) rewriter.noteSkipped(reader, kSkippedForMissingData);
    return nullptr;
  }
  if (!keepsRanges(*plan, x->dtype()) ||
      !rewriter.affords(growthOf(*plan, x->dtype()), {&reader})) {
    return nullptr;
  }
  // The last bits of a layer's result already depend on the runtime's order of summing.
  const bool intoLayer = plan->pushdowns.size() == 1 && hasWeightsAndBias(*x->producer());
  // Zero weights still make NaN of an infinite input. Farther up, a Relu might have hidden one.
  if (!intoLayer && affine.erasesChannel()) return nullptr;
  if (!intoLayer && !affine.isExact() && feedsDiscontinuity(reader.output())) return nullptr;
  auto constants = newConstantsOf(*plan, reader);
  if (!constants) return nullptr;
  Value* result = rebuildAll(*plan, std::move(*constants), x, rewriter);
  rewriter.setInsertionPoint(reader.graph(), &reader);
  return result;
}

}  // namespace onnxopt::fuse
