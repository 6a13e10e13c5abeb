#include "passes/surgery/row_flow.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/model.h"
#include "ir/ops/operands.h"
#include "ir/structure.h"
#include "ir/support/error.h"

namespace onnxopt::surgery {
namespace {

/// The places that the rows could have in one value, the most natural first.
using Places = absl::InlinedVector<AxisPart, 2>;

bool holds(const Places& places, const AxisPart& place) {
  return std::ranges::any_of(places, [&](const AxisPart& each) {
    return each.axis == place.axis && each.step == place.step;
  });
}

template <typename Predicate>
bool keepIf(Places& places, Predicate predicate) {
  const auto dropped = std::ranges::remove_if(places, std::not_fn(predicate));
  const bool narrowed = !dropped.empty();
  places.erase(dropped.begin(), dropped.end());
  return narrowed;
}

/// Where a Squeeze, Unsqueeze or Flatten that stays as it is would put `axis`.
std::optional<size_t> naturalAxis(const Node& node, size_t axis) {
  if (node.is(Op::Reshape)) return std::nullopt;
  if (node.is(Op::Flatten)) {
    const int64_t split = givenAxis(node);
    return std::cmp_less(axis, split < 0 ? split + std::ssize(*node.input(0)->shape()) : split) ? 0
                                                                                                : 1;
  }
  const std::optional<Ints> axes = axesOf(node);
  if (!axes) return std::nullopt;
  size_t moved = axis;
  for (const size_t other : *axes) {
    if (node.is(Op::Unsqueeze)) {
      moved += other <= moved ? 1 : 0;
    } else if (other == axis) {
      return std::nullopt;
    } else if (other < axis) {
      --moved;
    }
  }
  return moved;
}

/// A reshape does not show where a single row goes: from [L, 1, 64] to [L, 8, 8], it could as well
/// join the first axis as the second. Only the nodes that follow can tell. So each value keeps all
/// its possible places, and the nodes strike out those that they cannot work with.
class RowFollower {
 public:
  RowFollower(const Graph& graph, int64_t count) : graph_(graph), count_(count) {}

  RowPlaces run(const RowPlaces& inputs) {
    for (const auto& [input, place] : inputs) places_[input] = {place};
    for (const Node& node : graph_.nodes()) forwards(node);
    for (size_t i = 0; i < graph_.outputCount(); ++i) restrictOutput(i);
    // Stopping early can only lead to a refusal, since the last walk checks every node.
    constexpr int kMostRounds = 8;
    for (int round = 0; round < kMostRounds && backwards(); ++round) {
      for (const Node& node : graph_.nodes()) forwards(node);
    }
    RowPlaces chosen = inputs;
    for (const Node& node : graph_.nodes()) {
      forwards(node);
      for (const Value* result : node.outputs()) {
        if (!places_.contains(result)) continue;
        places_[result].resize(1);
        chosen[result] = places_[result].front();
      }
    }
    return chosen;
  }

 private:
  bool carriesRows(const Use& use) const {
    return places_.contains(use.value()) && !readsNoElements(use);
  }

  Places placesAfterReshape(const AxisPart& place, const Dims& from, const Dims& to) const {
    Places places;
    for (auto next = throughReshape(place, count_, from, to); next;) {
      places.push_back(*next);
      const bool mayMoveOut = count_ == 1 && next->axis > 0 && next->step == to[next->axis];
      next = mayMoveOut ? std::optional(AxisPart{next->axis - 1}) : std::nullopt;
    }
    return places;
  }

  /// The same place, were the axes of `shape` and the order within each reversed.
  AxisPart mirrored(const AxisPart& place, const Dims& shape) const {
    return {shape.size() - 1 - place.axis, exactDiv(shape[place.axis], place.step * count_)};
  }

  Places throughReshaping(const Node& node, const AxisPart& place) const {
    const Dims& from = *node.input(0)->shape();
    const Dims& to = *node.output()->shape();
    Places places = placesAfterReshape(place, from, to);
    if (places.empty()) {
      // Where the sizes after the rows cannot be proven equal, those before them often can.
      const Dims reversed(to.rbegin(), to.rend());
      places =
          placesAfterReshape(mirrored(place, from), Dims(from.rbegin(), from.rend()), reversed);
      for (AxisPart& each : places) each = mirrored(each, reversed);
      keepIf(places, [](const AxisPart& each) { return each.step.isKnown(); });
    }
    const std::optional<size_t> natural = naturalAxis(node, place.axis);
    // Any other place takes a Reshape, for which the sizes must be known.
    if (!node.is(Op::Reshape) && !constantsOf(to))
      keepIf(places, [&](const AxisPart& each) { return each.axis == natural; });
    std::ranges::sort(places, {}, [&](const AxisPart& each) {
      const Dim size = to[each.axis];
      return std::tuple(each.axis != natural, size != count_, size != each.step, each.axis);
    });
    return places;
  }

  /// Where `result` could have the rows, if the operand `use` of its node has them at `place`.
  Places through(const Use& use, const AxisPart& place, const Value& result) const {
    const Node& node = use.user();
    if (!result.rank()) return {};
    if (isReshaping(node.op())) return use.index() == 0 ? throughReshaping(node, place) : Places();
    if (count_ == 1 && !places_.contains(node.input(1)) && looksUpWithinRow(node, place))
      return {{0}};
    const std::optional<AxisMap> axes = resizableAxes(node, use.index());
    if (!axes || (*axes)[place.axis] == kNoAxis) return {};
    const size_t axis = axisInResult(node, result.index(), (*axes)[place.axis]);
    // A row that is broadcast would stand for several.
    if (dimensionOf(&result, axis) != dimensionOf(use.value(), place.axis)) return {};
    return {{axis, place.step}};
  }

  void forwards(const Node& node) {
    const auto hasRows = [&](const Value* value) { return places_.contains(value); };
    if (node.hasSubgraphs() && std::ranges::any_of(capturesOf(node), hasRows))
      refuseNode(node, "reads the rows in a subgraph, where they cannot be followed");
    if (isRandom(node.op())) refuseNode(node, "draws random numbers, which the rows would share");
    for (const Use& use : node.operands()) {
      if (!carriesRows(use)) continue;
      for (const Value* result : node.outputs()) {
        if (result != nullptr) narrowResult(use, *result);
      }
    }
  }

  void narrowResult(const Use& use, const Value& result) {
    Places reached;
    for (const AxisPart& place : places_[use.value()]) {
      for (const AxisPart& next : through(use, place, result)) {
        if (!holds(reached, next)) reached.push_back(next);
      }
    }
    if (const auto earlier = places_.find(&result); earlier != places_.end())
      keepIf(reached, [&](const AxisPart& place) { return holds(earlier->second, place); });
    if (reached.empty()) refuseNode(use.user(), obstacleAt(use, result));
    places_[&result] = std::move(reached);
  }

  static std::string_view obstacleAt(const Use& use, const Value& result) {
    const Node& node = use.user();
    if (node.isPinned()) return "is kept as it is, so the rows cannot be followed through it";
    if (isReshaping(node.op()) && result.rank()) return "leaves the rows no axis to lie along";
    if (!result.rank() || !resizableAxes(node, use.index()))
      return "is not known to keep rows apart";
    return "mixes the rows";
  }

  void restrictOutput(size_t index) {
    const Value* output = graph_.output(index);
    if (!places_.contains(output)) return;
    keepIf(places_[output], [&](const AxisPart& place) {
      return place.step.isConstant() && dimensionOf(output, place.axis) == place.step * count_ &&
             (place.axis == 0 || place.step == 1);
    });
    if (!places_[output].empty()) return;
    throw Error(fmt::format("the rows would be interleaved in output {}",
                            quote(graph_.outputInfo(index).name)));
  }

  /// Strikes out the places that lead nowhere. Returns whether there were any.
  bool backwards() {
    bool narrowed = false;
    for (const Node* node = graph_.lastNode(); node != nullptr; node = node->previous()) {
      for (const Use& use : node->operands()) {
        if (!carriesRows(use)) continue;
        for (const Value* result : node->outputs()) {
          if (result != nullptr) narrowed |= narrowOperand(use, *result);
        }
      }
    }
    return narrowed;
  }

  bool narrowOperand(const Use& use, const Value& result) {
    const Places& wanted = places_.at(&result);
    Places& places = places_.at(use.value());
    const bool narrowed = keepIf(places, [&](const AxisPart& place) {
      return std::ranges::any_of(through(use, place, result),
                                 [&](const AxisPart& next) { return holds(wanted, next); });
    });
    if (places.empty())
      refuseNode(use.user(), "needs the rows on another axis than other nodes do");
    return narrowed;
  }

  const Graph& graph_;
  int64_t count_;
  absl::flat_hash_map<const Value*, Places> places_;
};

}  // namespace

RowPlaces followRows(const Graph& graph, const RowPlaces& inputs, int64_t count) {
  return RowFollower(graph, count).run(inputs);
}

bool looksUpWithinRow(const Node& node, const AxisPart& place) {
  const Value* data = node.input(0);
  const Value* indices = node.input(1);
  if (place.axis != 0 || dimensionOf(indices, 0) != 1 || dimensionOf(data, 0) != place.step)
    return false;
  if (node.is(Op::GatherND)) {
    return place.step == 1 && node.intAttribute("batch_dims", 0) == 0 &&
           dimensionOf(indices, -1) == 2;
  }
  return node.is(Op::Gather) && axisOf(node) == 0 && place.step != 1 &&
         constantsOf(std::span(*data->shape()).subspan(1));
}

void refuseNode(const Node& node, std::string_view why) {
  throw Error(fmt::format("{} {}", describe(node), why));
}

}  // namespace onnxopt::surgery
