#include "passes/simplify/transpose_regions.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <cmath>
#include <deque>
#include <functional>
#include <utility>
#include <vector>

#include "ir/ops/operands.h"
#include "ir/tensor/movement.h"
#include "passes/consumers/consumer_faults.h"
#include "passes/consumers/quantized_groups.h"
#include "passes/framework/match.h"
#include "passes/framework/reshaping.h"
#include "passes/framework/rewriter.h"

namespace onnxopt::simplify {
namespace {

constexpr size_t kMostMembers = 256;
/// How many nodes a region takes in without any gain before it stops looking.
constexpr size_t kPatience = 24;

/// What a change of layout adds, less what it makes unnecessary.
struct Cost {
  int nodes = 0;
  /// An estimate of the elements that Transposes move on each run.
  double moved = 0;
  /// The size of the constants that are copied or rearranged.
  int64_t bytes = 0;
  int obstacles = 0;

  void add(const Cost& other, int sign = 1) {
    nodes += sign * other.nodes;
    moved += sign * other.moved;
    bytes += sign * other.bytes;
    obstacles += sign * other.obstacles;
  }
};
constexpr Cost kImpossible{.obstacles = 1};

Cost costOfTransposes(int count, const Value* value) {
  constexpr double kTypicalDimension = 32;
  double elements = 1;
  for (const Dim dim : *value->shape()) elements *= std::round(dim.estimate(kTypicalDimension));
  return {.nodes = count, .moved = count * elements};
}

/// Connected nodes of one graph that could all work on transposed values. Its *members* are
/// rebuilt for the new layout, and the values on its border are converted.
class LayoutRegion {
 public:
  LayoutRegion(Rewriter& rewriter, const Graph& graph, Ints permutation)
      : rewriter_(rewriter),
        graph_(graph),
        permutation_(std::move(permutation)),
        inverse_(inverseOf(permutation_)),
        renaming_(AxisRenaming::transposing(permutation_)) {}

  /// Grows breadth first around `seed`, and keeps the members up to the point of the greatest gain.
  /// False if there is no gain.
  bool choose(const Value* seed) {
    enqueueNeighborsOf(seed);
    size_t bestSize = 0;
    for (int fewest = 0;
         !frontier_.empty() && order_.size() < kMostMembers && order_.size() < bestSize + kPatience;
         frontier_.pop_front()) {
      if (!admits(*frontier_.front())) continue;
      add(*frontier_.front());
      if (total_.nodes < fewest && total_.moved <= 0 && total_.obstacles == 0 &&
          std::cmp_less_equal(total_.bytes, rewriter_.foldLimit())) {
        fewest = total_.nodes;
        bestSize = order_.size();
      }
    }
    order_.resize(bestSize);
    members_ = {order_.begin(), order_.end()};
    return bestSize > 0 && std::ranges::none_of(
                               order_, [&](const Node* member) { return readsOwnBorder(*member); });
  }

  void convert() {
    for (Node* member : order_) rebuild(*member);
    for (const Node* member : order_) {
      for (Value* output : member->outputs()) {
        if (output != nullptr) reconnect(output);
      }
    }
  }

 private:
  size_t rank() const { return permutation_.size(); }

  bool isMemberResult(const Value* value) const { return members_.contains(value->producer()); }

  /// Whether `use` will read the converted value.
  bool isInside(const Use& use) const {
    return members_.contains(&use.user()) && use.index() < dataOperandsOf(use.user()).size();
  }

  /// Whether the axes that satisfy `counts` are in the same order in both layouts.
  bool keepsOrderOf(auto counts) const {
    Ints order = permutation_;
    std::erase_if(order, std::not_fn(counts));
    return std::ranges::is_sorted(order);
  }

  /// The dimensions of `value` as broadcasting sees them.
  Dims paddedShapeOf(const Value* value) const {
    Dims shape = *value->shape();
    shape.insert(shape.begin(), rank() - shape.size(), 1);
    return shape;
  }

  Dims newShapeOf(const Value* value) const { return permuted(paddedShapeOf(value), permutation_); }

  bool convertsByReshape(const Value* value) const {
    const Dims shape = paddedShapeOf(value);
    return keepsOrderOf([&](int64_t axis) { return shape[axis] != 1; });
  }

  bool admits(const Node& node) const {
    const auto hasManyReaders = [](const Value* output) {
      return output != nullptr && output->useCount() > kMostSiblings;
    };
    if (&node.graph() != &graph_ || node.is(Op::Transpose) || node.output() == nullptr ||
        node.inputCount() + node.outputCount() > kMostSiblings || !canRebuild(node, renaming_) ||
        std::ranges::any_of(node.outputs(), hasManyReaders) || dependsOnOrder(node) ||
        risksFault("normalized-axis", node) || risksFault("weight-only-kernel", node)) {
      return false;
    }
    if (node.is(Op::Resize) && !canMoveResize(node)) return false;
    const auto hasOtherRank = [&](const Value* output) {
      return output != nullptr && output->rank() != rank();
    };
    if (std::ranges::none_of(node.outputs(), hasOtherRank)) return true;
    // A result that loses axes is the same in both layouts if the others keep their order.
    const auto axes = node.output()->rank() < rank() && node.input(0)->rank() == rank()
                          ? independentAxes(node, 0)
                          : std::nullopt;
    return axes && keepsOrderOf([&](int64_t axis) { return (*axes)[axis] != kNoAxis; });
  }

  /// Runtimes interpolate the axes after batch and channels, and few others. How they round
  /// integers depends on the layout.
  bool canMoveResize(const Node& resize) const {
    const Value* given = resize.input(rewriter_.opset() >= 11 ? 2 : 1);
    const auto scales =
        given != nullptr && given->constant() ? given->constant()->toDoubles() : std::nullopt;
    const auto isUnscaled = [&](int64_t axis) {
      if (scales && scales->size() == rank()) return (*scales)[axis] == 1;
      return dimensionOf(resize.input(0), axis) == dimensionOf(resize.output(), axis);
    };
    const bool rounds = !isFloat(resize.input(0)->dtype()) &&
                        resize.stringAttribute("mode", "nearest") != "nearest";
    return rank() > 2 && !rounds &&
           std::ranges::all_of(std::span(permutation_).first(2), isUnscaled);
  }

  void enqueueNeighborsOf(const Value* value) {
    const auto enqueue = [&](Node* node) {
      if (node != nullptr && seen_.insert(node).second) frontier_.push_back(node);
    };
    if (value->rank() != rank()) return;
    enqueue(value->producer());
    if (value->isConstant() || value->useCount() > kMostSiblings) return;
    for (const Use& use : value->uses()) {
      if (!use.user().is(Op::Return) && use.index() < dataOperandsOf(use.user()).size()) {
        enqueue(&use.user());
      }
    }
  }

  void add(Node& node) {
    order_.push_back(&node);
    members_.insert(&node);
    const auto touch = [&](Value* value) {
      Cost& cost = costs_[value];
      total_.add(cost, -1);
      cost = isMemberResult(value) ? costOfResult(value) : costOfOperand(value);
      total_.add(cost);
      enqueueNeighborsOf(value);
    };
    for (const Use& use : dataOperandsOf(node)) touch(use.value());
    for (Value* output : node.outputs()) {
      if (output != nullptr) touch(output);
    }
  }

  /// A Transpose next to a quantizer could part it from its operator.
  static bool mayBeTransposed(const Value* value) {
    const Node* producer = value->producer();
    return isMovable(value->dtype()) && !mayBeReadBy(value, isQuantizeLinear) &&
           (producer == nullptr || !(isQuantizeLinear(*producer) || isDequantizeLinear(*producer)));
  }

  /// The Transpose that takes the place of `transpose`, when its result is to be converted.
  std::optional<Ints> followedByConversion(const Node* transpose) const {
    const auto first = transpose != nullptr ? permutationOf(*transpose) : std::nullopt;
    return first ? std::optional(permuted(*first, permutation_)) : std::nullopt;
  }

  /// The Transpose that takes the place of `reader`, when its operand has been converted.
  std::optional<Ints> precededByConversion(const Node& reader) const {
    const auto second = reader.is(Op::Transpose) ? permutationOf(reader) : std::nullopt;
    return second ? std::optional(permuted(inverse_, *second)) : std::nullopt;
  }

  std::optional<Reshaping> reshapingInto(const Value* operand, const Value* source) const {
    if (!convertsByReshape(operand)) return std::nullopt;
    return planReshape(rewriter_, *source->shape(), newShapeOf(operand));
  }

  /// How `reader`, if it is a reshape, could start from the converted `result`.
  std::optional<Reshaping> reshapingFrom(const Value* result, const Node& reader) const {
    if (!isReshaping(reader.op()) || reader.input(0) != result || !reader.output()->rank() ||
        !convertsByReshape(result)) {
      return std::nullopt;
    }
    return planReshape(rewriter_, newShapeOf(result), *reader.output()->shape());
  }

  Cost costOfOperand(Value* value) const {
    if (holdsOneElement(value)) return {};
    if (!value->rank() || !isMovable(value->dtype())) return kImpossible;
    const bool isOwned =
        value->useCount() <= kMostSiblings &&
        std::ranges::all_of(value->uses(), [&](const Use& use) { return isInside(use); });
    if (const TensorPtr& tensor = value->constant()) {
      if (convertsByReshape(value) && isOwned) return {};
      if (tensor->isMissing() && !convertsByReshape(value)) return kImpossible;
      return {.bytes = static_cast<int64_t>(tensor->byteSize())};
    }
    const int dying = isOwned && value->graph() == &graph_ ? 1 : 0;
    const auto both = value->rank() == rank()
                          ? followedByConversion(value->producerIf(Op::Transpose))
                          : std::nullopt;
    if (both) return costOfTransposes((std::ranges::is_sorted(*both) ? 0 : 1) - dying, value);
    if (!mayBeTransposed(value)) return kImpossible;
    if (const auto reshaping = reshapingInto(value, sourceOfReshape(value))) {
      return {.nodes = reshaping->nodeCount() - (sourceOfReshape(value) != value ? dying : 0)};
    }
    return value->rank() == rank() ? costOfTransposes(1, value) : kImpossible;
  }

  Cost costOfResult(const Value* value) const {
    const auto staysInside = [&](const Use& use) { return isInside(use); };
    if (value->rank() != rank()) {
      return std::ranges::any_of(value->uses(), staysInside) ? kImpossible : Cost{};
    }
    Cost cost;
    bool isNeededAsItWas = false;
    for (const Use& use : value->uses()) {
      if (isInside(use)) continue;
      if (const auto both = precededByConversion(use.user())) {
        cost.add(costOfTransposes(std::ranges::is_sorted(*both) ? -1 : 0, value));
      } else if (const auto reshaping = reshapingFrom(value, use.user())) {
        cost.nodes += reshaping->nodeCount() - 1;
      } else {
        isNeededAsItWas = true;
      }
    }
    if (isNeededAsItWas)
      cost.add(mayBeTransposed(value) ? costOfTransposes(1, value) : kImpossible);
    return cost;
  }

  /// Whether one Transpose or reshape both leaves the region and enters it, and was counted twice.
  bool readsOwnBorder(const Node& member) const {
    return std::ranges::any_of(dataOperandsOf(member), [&](const Use& use) {
      const Node* border = use.value()->producer();
      return border != nullptr && (border->is(Op::Transpose) || isReshaping(border->op())) &&
             isMemberResult(border->input(0));
    });
  }

  Value* convertOperand(Value* value) {
    if (holdsOneElement(value)) return value;
    if (const TensorPtr& tensor = value->constant()) {
      const Ints dims = *constantsOf(paddedShapeOf(value));
      return successorOf(value,
                         convertsByReshape(value)
                             ? tensor->reshaped(permuted(dims, permutation_))
                             : transposed(tensor->reshaped(dims), permutation_),
                         rewriter_);
    }
    if (value->rank() == rank()) {
      if (auto both = followedByConversion(value->producerIf(Op::Transpose))) {
        return transposeIfNeeded(rewriter_, value->producer()->input(0), std::move(*both));
      }
    }
    const auto reshaping = reshapingInto(value, sourceOfReshape(value));
    return reshaping ? reshaping->apply(rewriter_, sourceOfReshape(value))
                     : rewriter_.transpose(value, permutation_);
  }

  void rebuild(Node& member) {
    if (converted_.contains(member.output())) return;
    Values inputs = member.inputs();
    for (Value*& input : std::span(inputs).first(dataOperandsOf(member).size())) {
      if (isMemberResult(input)) rebuild(*input->producer());
      rewriter_.setInsertionPoint(member.graph(), &member);
      if (!converted_.contains(input)) converted_.emplace(input, convertOperand(input));
      input = converted_.at(input);
    }
    const Node& copy = rewriter_.rebuild(member, std::move(inputs), renaming_);
    for (size_t i = 0; i < member.outputCount(); ++i) converted_[member.output(i)] = copy.output(i);
  }

  /// Lets the readers outside the region read the converted `result`.
  void reconnect(Value* result) {
    Value* converted = converted_.at(result);
    rewriter_.released(result);
    if (result->rank() != rank()) return rewriter_.replace(result, converted);
    std::vector<Node*> readers;
    for (const Use& use : result->uses()) {
      if (!isInside(use)) readers.push_back(&use.user());
    }
    bool isNeededAsItWas = false;
    for (Node* reader : readers) {
      rewriter_.setInsertionPoint(reader->graph(), reader);
      if (auto both = precededByConversion(*reader)) {
        rewriter_.replaceNode(*reader, {transposeIfNeeded(rewriter_, converted, std::move(*both))});
      } else if (const auto reshaping = reshapingFrom(result, *reader)) {
        rewriter_.replaceNode(*reader, {reshaping->apply(rewriter_, converted)});
      } else {
        isNeededAsItWas = true;
      }
    }
    if (!isNeededAsItWas) return;
    rewriter_.setInsertionPoint(*result->graph(), result->producer());
    rewriter_.replace(result, rewriter_.transpose(converted, inverse_));
  }

  Rewriter& rewriter_;
  const Graph& graph_;
  Ints permutation_;
  Ints inverse_;
  AxisRenaming renaming_;

  std::deque<Node*> frontier_;
  absl::flat_hash_set<const Node*> seen_;
  std::vector<Node*> order_;
  absl::flat_hash_set<const Node*> members_;
  absl::flat_hash_map<const Value*, Cost> costs_;
  Cost total_;
  absl::flat_hash_map<const Value*, Value*> converted_;
};

// Transpose(Relu(Add(Transpose(x), bias))) -> Relu(Add(x, transposed bias))
//
// An operator commutes with a permutation of all its data operands once its axes are renumbered.
// The region on either side of a Transpose takes on the layout of the other side, skip connections
// and all, if that leaves fewer nodes and moves no more elements.
bool cancelTransposes(Node& transpose, Rewriter& rewriter) {
  const std::optional<Ints> permutation = permutationOf(transpose);
  const auto convertsAround = [&](const Value* seed, Ints newLayout) {
    LayoutRegion region(rewriter, transpose.graph(), std::move(newLayout));
    if (!region.choose(seed)) return false;
    region.convert();
    return true;
  };
  return permutation && !std::ranges::is_sorted(*permutation) &&
         (convertsAround(transpose.input(0), *permutation) ||
          convertsAround(transpose.output(), inverseOf(*permutation)));
}

}  // namespace

void addTransposeRegionRules(RuleSet& rules) {
  /// Fewer nodes remain, and no more elements are moved. A region has up to 256 nodes.
  rules.add({.name = "hoist-transpose",
             .summary = "Change the layout of a region, so that the Transposes around it cancel",
             .roots = {Op::Transpose},
             .apply = cancelTransposes,
             .late = true});
}

}  // namespace onnxopt::simplify
