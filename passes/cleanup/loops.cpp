#include "passes/cleanup/loops.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <string>
#include <vector>

#include "ir/ops/operands.h"
#include "ir/opset/schema_check.h"
#include "ir/structure.h"
#include "passes/consumers/consumer_faults.h"
#include "passes/framework/match.h"
#include "passes/framework/rewriter.h"

namespace onnxopt::cleanup {
namespace {

/// The Loop and its body both list the trip count and the condition before the carried values.
constexpr size_t kFirstCarried = 2;
constexpr int64_t kMostUnrolledTrips = 8;
constexpr size_t kMostUnrolledNodes = 32;

/// What a Loop stacks in no trips, where the declared and the derived shape agree on it.
TensorPtr emptyStack(const Graph& body, size_t index) {
  const Type& declared = body.outputInfo(index).declared.type;
  std::optional<Ints> dims = staticShapeOf(body.output(index));
  if (!dims || !declared.shape || constantsOf(*declared.shape) != dims) return nullptr;
  dims->insert(dims->begin(), 0);
  return byteSizeOf(declared.dtype, *dims) ? Tensor::fromBytes(declared.dtype, *dims, {}) : nullptr;
}

// A Loop that makes no trip gives back its initial values.
bool dropIdleLoop(Node& loop, Rewriter& rewriter) {
  const bool idle = intOf(loop.input(0)).value_or(1) <= 0 || intOf(loop.input(1)) == 0;
  if (!idle || loop.isUnused()) return false;
  Values results(loop.outputCount());
  std::vector<TensorPtr> stacks(loop.outputCount());
  for (size_t i = 0; i < loop.outputCount(); ++i) {
    if (loop.output(i) == nullptr || loop.output(i)->isUnused()) continue;
    results[i] = loop.input(i + 2);
    if (loop.output(i)->isGraphOutput() && !identityTakes(*loop.output(i), loop.model()))
      return false;
    if (results[i] == nullptr) stacks[i] = emptyStack(*loop.subgraph("body"), i + 1);
    if (results[i] != nullptr ? !hasSameKindOfType(*results[i], loop.output(i))
                              : stacks[i] == nullptr)
      return false;
  }
  for (size_t i = 0; i < results.size(); ++i) {
    if (stacks[i] != nullptr) results[i] = rewriter.constant(stacks[i]);
  }
  rewriter.replaceNode(loop, results);
  return true;
}

// A value that each trip passes on as it came is its initial value, inside the body and after it.
bool forwardUnchangedState(Node& loop, Rewriter& rewriter) {
  const Graph& body = *loop.subgraph("body");
  bool forwarded = false;
  for (size_t i = kFirstCarried; i < loop.inputCount(); ++i) {
    Value* initial = loop.input(i);
    Value* carried = body.inputs()[i];
    Value* last = loop.output(i - kFirstCarried);
    if (returnedBy(body, i - 1) != carried || !initial->type.isTensor() ||
        !hasSameKindOfType(*initial, carried) || !hasSameKindOfType(*initial, last)) {
      continue;
    }
    rewriter.replace(carried, initial);
    if (last != nullptr) rewriter.replace(last, initial);
    forwarded = true;
  }
  return forwarded;
}

/// Whether a carried tensor has a known rank only at first. It then hides shapes from ONNX's
/// inference, which once unrolled may refuse what the runtime has accepted.
bool changesRankOfState(const Node& loop) {
  const std::span<Value* const> inputs = loop.subgraph("body")->inputs();
  for (size_t i = kFirstCarried; i < loop.inputCount(); ++i) {
    if (loop.input(i)->rank() && !inputs[i]->rank()) return true;
  }
  return false;
}

// Loop(2, true, x) { v -> f(v) } -> f(f(x))
bool unrollShortLoop(Node& loop, Rewriter& rewriter) {
  const int64_t count = intOf(loop.input(0)).value_or(0);
  if (count < 1 || count > kMostUnrolledTrips || loop.isUnused() || !fixedTripsOf(loop))
    return false;
  const size_t stacked = loop.outputCount() + kFirstCarried - loop.inputCount();
  const size_t nodesPerTrip = loop.subgraph("body")->nodeCount() + stacked;
  if ((count > 1 && count * nodesPerTrip > kMostUnrolledNodes) ||
      (stacked > 0 && !(rewriter.has(Op::Unsqueeze) && rewriter.has(Op::Concat)))) {
    return false;
  }
  rewriter.replaceNode(loop, unrollLoop(loop, rewriter));
  return true;
}

/// One copy of a Loop's body.
class Trip {
 public:
  Trip(const Graph& body, int64_t number, const Values& carried, Builder& builder) {
    const std::span<Value* const> inputs = body.inputs();
    const auto control = [&](const Value* input, DType dtype, int64_t value) {
      if (input->isUnused()) return;
      copies_[input] =
          builder.constant(Tensor::fromInts(dtype, *staticShapeOf(input), {&value, 1}));
    };
    control(inputs[0], DType::Int64, number);
    control(inputs[1], DType::Bool, 1);
    for (size_t i = 0; i < carried.size(); ++i) copies_[inputs[kFirstCarried + i]] = carried[i];
    for (const Node& node : body.nodes()) {
      Values operands = node.inputs();
      for (Value*& operand : operands) operand = copyOf(operand);
      if (node.is(Op::Identity)) {
        copies_[node.output()] = operands[0];
        continue;
      }
      Node& copy = builder.createLike(node, operands);
      if (!copy.name.empty()) copy.name += "/" + std::to_string(number);
      for (size_t i = 0; i < node.outputCount(); ++i) copies_[node.output(i)] = copy.output(i);
    }
  }

  Value* copyOf(Value* value) const {
    const auto found = copies_.find(value);
    return found != copies_.end() ? found->second : value;
  }

 private:
  absl::flat_hash_map<const Value*, Value*> copies_;
};

}  // namespace

std::optional<int64_t> fixedTripsOf(const Node& loop) {
  if (changesRankOfState(loop)) return std::nullopt;
  const Graph& body = *loop.subgraph("body");
  const auto count = intOf(loop.input(0));
  if (count.value_or(0) < 1 || loop.inputCount() < kFirstCarried ||
      body.outputCount() != loop.outputCount() + 1 ||
      loop.inputCount() > loop.outputCount() + kFirstCarried) {
    return std::nullopt;
  }
  const Value* goesOn = returnedBy(body, 0);
  const bool neverStops = (loop.input(1) == nullptr || intOf(loop.input(1)) == 1) &&
                          (goesOn == body.inputs()[1] || intOf(goesOn) == 1);
  const auto isPlainControl = [](const Value* input) {
    return input->isUnused() || holdsOneElement(input);
  };
  const auto isTensor = [](const Value* value) { return value->type.isTensor(); };
  const auto results = body.returnNode().operands().subspan(1);
  // Copies of a seeded random node would all draw the same numbers.
  const bool canCopy =
      std::ranges::all_of(body.inputs().first(kFirstCarried), isPlainControl) &&
      std::ranges::all_of(body.inputs().subspan(kFirstCarried), isTensor) &&
      std::ranges::all_of(results,
                          [](const Use& use) { return isMovable(use.value()->dtype()); }) &&
      std::ranges::none_of(body.nodes(), &Node::hasSubgraphs) && isDeterministic(loop);
  return neverStops && canCopy ? count : std::nullopt;
}

Values unrollLoop(const Node& loop, Builder& builder) {
  Graph& body = *loop.subgraph("body");
  sortTopologically(body);
  Values results = loop.inputs();
  results.erase(results.begin(), results.begin() + kFirstCarried);
  std::vector<Values> stacks(loop.outputCount() - results.size());
  for (int64_t number = 0, count = *intOf(loop.input(0)); number < count; ++number) {
    const Trip trip(body, number, results, builder);
    for (size_t i = 0; i < results.size(); ++i) results[i] = trip.copyOf(body.output(1 + i));
    for (size_t i = 0; i < stacks.size(); ++i) {
      stacks[i].push_back(builder.unsqueeze(trip.copyOf(body.output(1 + results.size() + i)), {0}));
    }
  }
  for (const Values& stack : stacks) results.push_back(builder.concat(stack, 0));
  return results;
}

void addLoopRules(RuleSet& rules) {
  /// It gives its initial values. Outputs that it stacks need a static shape.
  rules.add({.name = "drop-idle-loop",
             .summary = "Remove a Loop that makes no trip",
             .roots = {Op::Loop},
             .apply = dropIdleLoop});
  /// What depends on that tensor can then fold.
  rules.add({.name = "forward-unchanged-state",
             .summary = "Read from outside a Loop what it passes on unchanged",
             .roots = {Op::Loop},
             .apply = forwardUnchangedState});
  /// Up to 8 trips, and one copy or 32 nodes in all. Not with random operators or subgraphs inside.
  rules.add({.name = "unroll-short-loop",
             .summary = "Replace a Loop of a few fixed trips by copies of its body",
             .roots = {Op::Loop},
             .apply = unrollShortLoop,
             .late = true});
}

}  // namespace onnxopt::cleanup
