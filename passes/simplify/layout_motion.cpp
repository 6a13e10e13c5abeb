#include "passes/simplify/layout_motion.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>

#include "ir/ops/operands.h"
#include "ir/tensor/movement.h"
#include "passes/framework/consumer_faults.h"
#include "passes/framework/match.h"
#include "passes/framework/reshaping.h"
#include "passes/framework/rewriter.h"
#include "passes/simplify/region.h"

namespace onnxopt::simplify {
namespace {

bool isSoftmax(Op op) { return op == Op::Softmax || op == Op::LogSoftmax; }

bool holdsOneElement(const Value* value) {
  return value->shape() != nullptr &&
         std::ranges::count(*value->shape(), Dim(1)) == std::ssize(*value->shape());
}

/// A change of layout that is to be made on the inputs of a region instead of on its result.
class Motion {
 public:
  explicit Motion(Rewriter& rewriter) : rewriter_(rewriter) {}
  virtual ~Motion() = default;

  /// Moves `root` up through the fewest nodes with which that leaves fewer nodes in all.
  bool hoist(Node& root) {
    Region region(root);
    while (region.grow([this](const Node& node) { return crosses(node); })) {
      if (!pays(region)) continue;
      rewriter_.replaceNode(root, {rebuild(region)});
      return true;
    }
    return false;
  }

 protected:
  /// What converting one input takes.
  struct Cost {
    /// Less those that it makes unnecessary.
    int nodes = 0;
    uint64_t bytes = 0;
  };

  virtual bool crosses(const Node& node) const = 0;
  /// `owned` says that only the region reads `input`. Absent if it cannot be converted.
  virtual std::optional<Cost> costOf(const Value* input, bool owned) const = 0;
  virtual Value* convert(Value* input) = 0;
  /// A copy of `node` for operands in the new layout.
  virtual Value* recreate(const Node& node, Values inputs) = 0;

  Rewriter& rewriter() const { return rewriter_; }

 private:
  bool pays(const Region& region) const {
    Cost total;
    for (const Region::Input& input : region.inputs()) {
      const std::optional<Cost> cost = costOf(input.value, region.owns(input));
      if (!cost) return false;
      total.nodes += cost->nodes;
      total.bytes += cost->bytes;
    }
    return total.nodes <= 0 && total.bytes <= rewriter_.foldLimit();
  }

  Value* rebuild(const Region& region) {
    absl::flat_hash_map<const Value*, Value*> converted;
    for (const Region::Input& input : region.inputs()) {
      converted[input.value] = convert(input.value);
    }
    const std::span<Node* const> crossed = region.nodes().subspan(1);
    for (auto node = crossed.rbegin(); node != crossed.rend(); ++node) {
      Values inputs = (*node)->inputs();
      for (const Use& use : dataOperandsOf(**node)) inputs[use.index()] = converted[use.value()];
      converted[(*node)->output()] = recreate(**node, std::move(inputs));
    }
    return converted[crossed.front()->output()];
  }

  Rewriter& rewriter_;
};

class TransposeMotion : public Motion {
 public:
  TransposeMotion(Rewriter& rewriter, Ints permutation)
      : Motion(rewriter), permutation_(std::move(permutation)), newAxes_(inverseOf(permutation_)) {}

 private:
  bool crosses(const Node& node) const override {
    if (node.output() == nullptr || node.output()->rank() != permutation_.size()) return false;
    if (isElementwise(node.op()) || node.is(op::Clip)) return true;
    // Before opset 13, Softmax works on all axes from the given one.
    if (isSoftmax(node.op())) return rewriter().opset() >= 13 && axisOf(node);
    if (node.is(op::Gather)) return node.input(1)->rank() == 1 && axisOf(node);
    if (node.is(op::Slice)) return rewriter().opset() >= 10 && rangesOf(node);
    return node.is(op::Concat) && axisOf(node);
  }

  std::optional<Cost> costOf(const Value* input, bool owned) const override {
    if (holdsOneElement(input)) return Cost{};
    if (!isMovable(input->dtype())) return std::nullopt;
    if (const TensorPtr& tensor = input->constant()) {
      const bool isReadable = !tensor->isMissing() && tensor->strings() == nullptr;
      if (!isReadable && !movesOnlyUnitAxes(*tensor)) return std::nullopt;
      return Cost{.bytes = tensor->byteSize()};
    }
    if (input->rank() != permutation_.size()) return std::nullopt;
    const auto both = combinedWithProducerOf(input);
    if (!both) return Cost{.nodes = 1};
    return Cost{.nodes = (std::ranges::is_sorted(*both) ? 0 : 1) - (owned ? 1 : 0)};
  }

  Value* convert(Value* input) override {
    if (holdsOneElement(input)) return input;
    if (const TensorPtr& tensor = input->constant()) {
      const Ints dims = paddedDimsOf(*tensor);
      return rewriter().constant(movesOnlyUnitAxes(*tensor)
                                     ? tensor->reshaped(permuted(dims, permutation_))
                                     : transposed(tensor->reshaped(dims), permutation_));
    }
    auto both = combinedWithProducerOf(input);
    return both ? transposeIfNeeded(rewriter(), input->producer()->input(0), std::move(*both))
                : rewriter().transpose(input, permutation_);
  }

  Value* recreate(const Node& node, Values inputs) override {
    Attributes overrides;
    if (node.is(op::Slice)) {
      Ints axes;
      const auto ranges = rangesOf(node);
      for (const SliceRange& range : *ranges) axes.push_back(newAxes_[range.axis]);
      inputs.resize(std::max<size_t>(inputs.size(), 4));
      inputs[3] =
          rewriter().constant(Tensor::fromInts(inputs[1]->dtype(), {std::ssize(axes)}, axes));
    } else if (!isElementwise(node.op()) && !node.is(op::Clip)) {
      overrides.push_back({"axis", newAxes_[*axisOf(node)]});
    }
    return rewriter().createLike(node, inputs, std::move(overrides)).output();
  }

  std::optional<Ints> combinedWithProducerOf(const Value* input) const {
    const Node* transpose = input->producerIf(op::Transpose);
    const auto first = transpose != nullptr ? permutationOf(*transpose) : std::nullopt;
    return first ? std::optional(permuted(*first, permutation_)) : std::nullopt;
  }

  /// The dimensions that broadcasting sees.
  Ints paddedDimsOf(const Tensor& tensor) const {
    Ints dims = tensor.dims();
    dims.insert(dims.begin(), permutation_.size() - dims.size(), 1);
    return dims;
  }

  bool movesOnlyUnitAxes(const Tensor& tensor) const {
    const Ints dims = paddedDimsOf(tensor);
    Ints order = permutation_;
    std::erase_if(order, [&](int64_t axis) { return dims[axis] == 1; });
    return std::ranges::is_sorted(order);
  }

  Ints permutation_;
  Ints newAxes_;
};

// Transpose(Relu(Add(Transpose(x), bias))) -> Relu(Add(x, transposed bias))
//
// Elementwise operators commute with a permutation of all their operands, and those with an axis do
// once it is renumbered. Reductions are not crossed, as runtimes know normalizations by their axes.
bool hoistTranspose(Node& transpose, Rewriter& rewriter) {
  std::optional<Ints> permutation = permutationOf(transpose);
  return permutation && TransposeMotion(rewriter, std::move(*permutation)).hoist(transpose);
}

class ReshapeMotion : public Motion {
 public:
  ReshapeMotion(Rewriter& rewriter, const Dims& from, const Dims& to)
      : Motion(rewriter),
        from_(from),
        to_(to),
        keptAxes_(std::mismatch(from.rbegin(), from.rend(), to.rbegin(), to.rend()).first -
                  from.rbegin()) {}

 private:
  bool isFull(const Value* value) const { return value->type.shape == from_; }

  bool crosses(const Node& node) const override {
    if (isSoftmax(node.op())) {
      const auto axis = axisOf(node);
      return isFull(node.output()) && keptAxes_ > 0 && axis == from_.size() - 1;
    }
    return (isElementwise(node.op()) || node.is(op::Clip)) && isFull(node.output()) &&
           std::ranges::any_of(dataOperandsOf(node),
                               [&](const Use& use) { return isFull(use.value()); });
  }

  std::optional<Cost> costOf(const Value* input, bool owned) const override {
    if (!isFull(input)) return broadcastsAlike(input) ? std::optional(Cost{}) : std::nullopt;
    const Value* source = sourceOf(input);
    const auto reshaping = planReshape(rewriter(), *source->shape(), to_);
    if (!reshaping || !isMovable(input->dtype())) return std::nullopt;
    return Cost{.nodes = reshaping->nodeCount() - (owned && source != input ? 1 : 0)};
  }

  Value* convert(Value* input) override {
    if (!isFull(input)) return input;
    Value* source = sourceOf(input) == input ? input : input->producer()->input(0);
    return planReshape(rewriter(), *source->shape(), to_)->apply(rewriter(), source);
  }

  Value* recreate(const Node& node, Values inputs) override {
    Attributes overrides;
    if (isSoftmax(node.op())) overrides.push_back({"axis", std::ssize(to_) - 1});
    return rewriter().createLike(node, inputs, std::move(overrides)).output();
  }

  /// Whether `operand` varies only along the last axes, which the reshape keeps.
  bool broadcastsAlike(const Value* operand) const {
    const Dims* shape = operand->shape();
    if (shape == nullptr || shape->size() > to_.size()) return false;
    const auto leading =
        std::span(*shape).first(shape->size() - std::min(shape->size(), keptAxes_));
    return std::ranges::count(leading, Dim(1)) == std::ssize(leading);
  }

  /// What `value` is a reshape of, or itself.
  static const Value* sourceOf(const Value* value) {
    const Node* producer = value->producer();
    const bool reshaped = producer != nullptr && isReshaping(producer->op()) &&
                          producer->input(0)->shape() != nullptr;
    return reshaped ? producer->input(0) : value;
  }

  const Dims& from_;
  const Dims& to_;
  size_t keptAxes_;
};

// Reshape(Relu(Add(Reshape(x), bias))) -> Relu(Add(x, bias))
//
// Elementwise operators see only the order of elements, as long as each operand either has them all
// or broadcasts along axes that stay.
bool hoistReshape(Node& reshape, Rewriter& rewriter) {
  const Dims* from = reshape.input(0)->shape();
  const Dims* to = reshape.output()->shape();
  return from != nullptr && to != nullptr && ReshapeMotion(rewriter, *from, *to).hoist(reshape);
}

/// Whether the two nodes rearrange their inputs in the same way.
bool rearrangeAlike(const Node& a, const Node& b, bool mayDifferInSize) {
  if (a.is(op::Transpose) && b.is(op::Transpose)) {
    const auto permutation = permutationOf(a);
    return permutation && permutation == permutationOf(b) &&
           (mayDifferInSize || sameShape(a.input(0), b.input(0)));
  }
  return !mayDifferInSize && isReshaping(a.op()) && isReshaping(b.op()) &&
         sameShape(a.input(0), b.input(0)) && sameShape(a.output(), b.output());
}

// Add(Transpose(a), Transpose(b)) -> Transpose(Add(a, b)), and likewise for reshapes and Concat
//
// Operands of one shape do not broadcast, so no more elements are moved than before.
bool sinkCommonLayout(Node& node, Rewriter& rewriter) {
  const bool joins = node.is(op::Concat);
  const Node* layout = nullptr;
  Values inputs;
  int dying = 0;
  for (const Use& use : node.operands()) {
    if (use.value()->rank() == 0 && !joins) {
      inputs.push_back(use.value());
      continue;
    }
    const Node* producer = soleProducer(use.value());
    if (layout == nullptr) layout = producer;
    if (producer == nullptr || !rearrangeAlike(*layout, *producer, joins)) return false;
    inputs.push_back(producer->input(0));
    ++dying;
  }
  if (dying < 2 || !isMovable(node.output()->dtype()) || (joins && !axisOf(node))) return false;
  // Before opset 9, Flatten takes only floats.
  if (layout->is(op::Flatten) && rewriter.opset() < 9 && !isFloat(node.output()->dtype())) {
    return false;
  }
  Attributes overrides;
  if (joins) overrides.push_back({"axis", (*permutationOf(*layout))[*axisOf(node)]});
  Values layoutInputs = layout->inputs();
  layoutInputs[0] = rewriter.createLike(node, inputs, std::move(overrides)).output();
  rewriter.replaceNode(node, {rewriter.createLike(*layout, layoutInputs).output()});
  return true;
}

}  // namespace

void addLayoutMotionRules(RuleSet& rules) {
  rules.add({.name = "hoist-transpose",
             .summary = "Move a Transpose up through elementwise operators to meet another",
             .roots = {op::Transpose},
             .apply = hoistTranspose,
             .late = true});
  rules.add({.name = "hoist-reshape",
             .summary = "Move a reshape up through elementwise operators to meet another",
             .roots = opsWhere(isReshaping),
             .apply = hoistReshape,
             .late = true});
  rules.add({.name = "sink-common-layout",
             .summary = "Transpose or reshape a result once instead of each operand",
             .roots = opsWhere([](Op op) { return isBroadcasting(op) || op == Op::Concat; }),
             .apply = sinkCommonLayout,
             .late = true});
}

}  // namespace onnxopt::simplify
