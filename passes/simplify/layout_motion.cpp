#include "passes/simplify/layout_motion.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <numeric>

#include "ir/ops/operands.h"
#include "passes/consumers/consumer_faults.h"
#include "passes/framework/match.h"
#include "passes/framework/reshaping.h"
#include "passes/framework/rewriter.h"
#include "passes/simplify/cone.h"

namespace onnxopt::simplify {
namespace {

/// A reshape that is to be made on the inputs of a cone instead of on its result.
class ReshapeMotion {
 public:
  ReshapeMotion(Rewriter& rewriter, const Dims& from, const Dims& to)
      : rewriter_(rewriter),
        from_(from),
        to_(to),
        keptAxes_(std::mismatch(from.rbegin(), from.rend(), to.rbegin(), to.rend()).first -
                  from.rbegin()),
        renaming_{AxisMap(from.size(), kNoAxis), to.size()} {
    std::iota(renaming_.newAxes.end() - keptAxes_, renaming_.newAxes.end(), to.size() - keptAxes_);
  }

  /// Moves `root` up through the fewest nodes with which that leaves fewer nodes in all.
  bool hoist(Node& root) {
    Cone cone(root);
    while (cone.grow([this](const Node& node) { return crosses(node); })) {
      if (!pays(cone)) continue;
      rewriter_.replaceNode(root, {rebuild(cone)});
      return true;
    }
    return false;
  }

 private:
  bool isFull(const Value* value) const { return value != nullptr && value->type.shape == from_; }

  bool crosses(const Node& node) const {
    if (node.outputCount() != 1 || !isFull(node.output()) || isRelayout(node.op()) ||
        flowOf(node.op()) == Flow::Quantization) {
      return false;
    }
    return canRebuild(node, renaming_) &&
           std::ranges::any_of(dataOperandsOf(node),
                               [&](const Use& use) { return isFull(use.value()); });
  }

  bool pays(const Cone& cone) const {
    int added = 0;
    for (const Cone::Input& input : cone.inputs()) {
      if (!isFull(input.value)) {
        if (!broadcastsAlike(input.value)) return false;
        continue;
      }
      const Value* source = sourceOfReshape(input.value);
      const auto reshaping = planReshape(rewriter_, *source->shape(), to_);
      if (!reshaping || !isMovable(source->dtype())) return false;
      added += reshaping->nodeCount() - (source != input.value && cone.owns(input) ? 1 : 0);
    }
    return added <= 0;
  }

  Value* rebuild(const Cone& cone) {
    absl::flat_hash_map<const Value*, Value*> converted;
    for (const Cone::Input& input : cone.inputs()) {
      Value* source = sourceOfReshape(input.value);
      converted[input.value] =
          isFull(input.value)
              ? planReshape(rewriter_, *source->shape(), to_)->apply(rewriter_, source)
              : input.value;
    }
    const std::span<Node* const> crossed = cone.nodes().subspan(1);
    for (auto node = crossed.rbegin(); node != crossed.rend(); ++node) {
      Values inputs = (*node)->inputs();
      for (const Use& use : dataOperandsOf(**node)) inputs[use.index()] = converted[use.value()];
      converted[(*node)->output()] = rewriter_.rebuild(**node, inputs, renaming_).output();
    }
    return converted[crossed.front()->output()];
  }

  /// Whether `operand` varies only along the last axes, which the reshape keeps.
  bool broadcastsAlike(const Value* operand) const {
    const Dims* shape = operand->shape();
    if (shape == nullptr || shape->size() > to_.size()) return false;
    const auto leading =
        std::span(*shape).first(shape->size() - std::min(shape->size(), keptAxes_));
    return std::ranges::count(leading, Dim(1)) == std::ssize(leading);
  }

  Rewriter& rewriter_;
  const Dims& from_;
  const Dims& to_;
  size_t keptAxes_;
  AxisRenaming renaming_;
};

// Reshape(Relu(Add(Reshape(x), bias))) -> Relu(Add(x, bias))
//
// Elementwise operators see only the order of elements, as long as each operand either has them all
// or broadcasts along axes that stay. Other operators must work within those axes.
bool hoistReshape(Node& reshape, Rewriter& rewriter) {
  const Dims* from = reshape.input(0)->shape();
  const Dims* to = reshape.output()->shape();
  return from != nullptr && to != nullptr && ReshapeMotion(rewriter, *from, *to).hoist(reshape);
}

// Add(Reshape(a), Reshape(b)) -> Reshape(Add(a, b))
//
// Operands of one shape do not broadcast, so their elements meet in the same order.
bool sinkCommonReshape(Node& node, Rewriter& rewriter) {
  const Node* reshape = nullptr;
  Values inputs;
  int dying = 0;
  for (const Use& use : node.operands()) {
    if (use.value()->rank() == 0) {
      inputs.push_back(use.value());
      continue;
    }
    const Node* producer = soleProducer(use.value());
    if (reshape == nullptr) reshape = producer;
    if (producer == nullptr || !isReshaping(producer->op()) ||
        !sameShape(reshape->input(0), producer->input(0)) ||
        !sameShape(reshape->output(), producer->output())) {
      return false;
    }
    inputs.push_back(producer->input(0));
    ++dying;
  }
  if (dying < 2 || !isMovable(node.output()->dtype())) return false;
  // Before opset 9, Flatten takes only floats.
  if (reshape->is(Op::Flatten) && rewriter.opset() < 9 && !isFloat(node.output()->dtype())) {
    return false;
  }
  Values reshapeInputs = reshape->inputs();
  reshapeInputs[0] = rewriter.createLike(node, inputs).output();
  rewriter.replaceNode(node, {rewriter.createLike(*reshape, reshapeInputs).output()});
  return true;
}

}  // namespace

void addLayoutMotionRules(RuleSet& rules) {
  /// Through up to 15 operators that are elementwise, or work within last axes that stay. Fewer
  /// nodes remain.
  rules.add({.name = "hoist-reshape",
             .summary = "Move a reshape up through elementwise operators to meet another",
             .roots = opsWhere(isReshaping),
             .apply = hoistReshape,
             .late = true});
  /// Operands of one shape.
  rules.add({.name = "sink-common-layout",
             .summary = "Reshape a result once instead of each operand",
             .roots = opsWhere(isBroadcasting),
             .apply = sinkCommonReshape,
             .late = true});
}

}  // namespace onnxopt::simplify
