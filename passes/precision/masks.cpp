#include "passes/precision/masks.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <cmath>

#include "ir/builder/builder.h"
#include "ir/tensor/mask_thresholds.h"
#include "ir/tensor/rounding.h"

namespace onnxopt::precision {
namespace {

/// Two masks and a score still sum to less than half the largest float16.
constexpr double kClampedMask = 16000;
/// Between the sums with a clamped mask, and those with the usual -10,000.
constexpr double kMaskedScore = -12000;

/// Null if no element is huge.
TensorPtr clamped(const TensorPtr& tensor) {
  if (tensor == nullptr || tensor->dtype() != DType::Float || tensor->isMissing() ||
      magnitudesOf(*tensor, 1).largest < kSmallestClampedMask) {
    return nullptr;
  }
  return ChunkWriter().map(*tensor, [](const Tensor& chunk) {
    std::vector<double> elements = *chunk.toDoubles();
    for (double& element : elements) {
      if (std::isfinite(element) && std::abs(element) >= kSmallestClampedMask)
        element = std::copysign(kClampedMask, element);
    }
    return Tensor::fromDoubles(DType::Float, chunk.dims(), elements);
  });
}

class MaskClamper {
 public:
  MaskClamper(Model& model, FloatNodes& kept) : model_(model), kept_(kept), masks_(model, kept) {}

  void run() {
    for (Node* node : nodesOf(model_)) {
      if (node->is(Op::Softmax) && sums_.contains(node->input(0))) flattenMaskedScores(*node);
      if (node->is(Op::ConstantOfShape)) clampFill(*node);
      for (const Use& use : node->operands()) {
        if (use.value() != nullptr && masks_.isMask(use))
          node->setInput(use.index(), successorOf(*use.value()));
      }
      follow(*node);
    }
  }

 private:
  Value* successorOf(Value& mask) {
    const auto [successor, isNew] = successors_.try_emplace(&mask, &mask);
    if (!isNew) return successor->second;
    if (TensorPtr tensor = clamped(mask.constant())) {
      successor->second = model_.addConstant(std::move(tensor), mask.name);
    } else if (isCallersMask(mask)) {
      successor->second = clampInput(mask);
    }
    if (successor->second != &mask) clamped_.insert(successor->second);
    return successor->second;
  }

  bool isCallersMask(const Value& value) const {
    const auto isSize = [](const Use& use) {
      return use.user().is(Op::Shape) || use.user().is(Op::Size);
    };
    const auto isData = [&](const Use& use) {
      return isLayer(use.user().op()) && !masks_.isMask(use);
    };
    return value.isInput() && value.graph() == &model_.graph() && value.dtype() == DType::Float &&
           canClamp() && !std::ranges::all_of(value.uses(), isSize) &&
           std::ranges::none_of(value.uses(), isData);
  }

  /// Max and Min broadcast since opset 8.
  bool canClamp() const {
    const Builder builder(model_.graph());
    return model_.opset() >= 8 && builder.has(Op::Max) && builder.has(Op::Min);
  }

  Value* clampInput(Value& input) {
    Builder builder(model_.graph(), model_.graph().firstNode());
    Value* raised = builder.create(Op::Max, {&input, builder.scalar(DType::Float, -kClampedMask)});
    Value* result = builder.create(Op::Min, {raised, builder.scalar(DType::Float, kClampedMask)});
    for (const Value* value : {raised, result})
      kept_.keep(*value->producer(), KeepFloat::Everything);
    return result;
  }

  void clampFill(Node& node) {
    const auto* fill = node.attribute<TensorPtr>("value");
    if (fill == nullptr || kept_.of(node) == KeepFloat::Everything || !masks_.givesMask(node))
      return;
    if (TensorPtr tensor = clamped(*fill)) {
      node.setAttribute("value", std::move(tensor));
      clamped_.insert(node.output());
    }
  }

  /// Notes whether the results of `node` hold a clamped mask, and whether something was added to
  /// it.
  void follow(const Node& node) {
    if (isLayer(node.op()) || node.is(Op::Softmax)) return;
    const auto readsOneOf = [&](const auto& values) {
      return std::ranges::any_of(node.operands(),
                                 [&](const Use& use) { return values.contains(use.value()); });
    };
    if (!readsOneOf(clamped_)) return;
    const bool adds = node.is(Op::Add) || node.is(Op::Sub) || node.is(Op::Sum);
    const bool givesSum = adds || readsOneOf(sums_);
    for (const Value* result : node.outputs()) {
      if (result == nullptr || result->dtype() != DType::Float) continue;
      clamped_.insert(result);
      if (givesSum) sums_.insert(result);
    }
  }

  /// The huge mask swallowed the scores that were added to it, so a row without a visible key was
  /// uniform. The clamped one does not, unless all such sums are raised to one number.
  void flattenMaskedScores(Node& softmax) {
    if (!canClamp()) return;
    Builder builder(softmax.graph(), &softmax);
    Value* floored =
        builder.create(Op::Max, {softmax.input(0), builder.scalar(DType::Float, kMaskedScore)});
    kept_.keep(*floored->producer(), kept_.of(softmax));
    softmax.setInput(0, floored);
  }

  Model& model_;
  FloatNodes& kept_;
  Masks masks_;
  absl::flat_hash_map<const Value*, Value*> successors_;
  absl::flat_hash_set<const Value*> clamped_;
  absl::flat_hash_set<const Value*> sums_;
};

}  // namespace

Masks::Masks(const Model& model, const FloatNodes& kept) : facts_(model.nodeIdLimit()) {
  const std::vector<Node*> nodes = nodesOf(model);
  for (const Node* node : nodes) {
    Facts& facts = facts_[node->id()];
    facts.isKept = kept.of(*node) == KeepFloat::Everything;
    for (const Use& use : node->operands()) {
      const Value* operand = use.value();
      if (operand == nullptr || !isFloat(operand->dtype()) || operand->producer() == nullptr)
        continue;
      facts.isActivation |= facts_[operand->producer()->id()].isActivation;
      facts.followsKeptLayer |= facts_[operand->producer()->id()].followsKeptLayer;
    }
    if (isLayer(node->op())) {
      facts.isActivation = true;
      facts.followsKeptLayer = facts.isKept;
    }
  }
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    Role role = Role::Mask;
    for (const Value* result : (*node)->outputs()) {
      if (result == nullptr) continue;
      for (const Use& use : result->uses()) role = std::min(role, roleOf(use));
    }
    facts_[(*node)->id()].role = role;
  }
}

Masks::Role Masks::roleOf(const Use& use) const {
  using enum Op;
  const Node& node = use.user();
  const Facts& facts = facts_[node.id()];
  if (facts.isKept || facts.followsKeptLayer) return Role::Other;
  const Role result = facts.role;
  const bool isFirst = use.index() == 0;
  switch (node.op()) {
    case Softmax:
      return Role::Scores;
    case Attention:
      // A fourth result would show the masked scores.
      return use.index() == 3 && node.output(3) == nullptr ? Role::Mask : Role::Other;
    case Shape:
    case Size:
      return Role::Mask;
    case Add:
    case Sub:
    case Sum:
    case Min:
    case Max:
    case Where:
      return result == Role::Other ? Role::Other : Role::Mask;
    case Mul: {
      // A factor of an activation is a temperature, whose size counts.
      const Node* other = node.input(isFirst ? 1 : 0)->producer();
      return other != nullptr && isActivation(*other) ? std::min(result, Role::Scores) : result;
    }
    case Cast:
      return node.output() != nullptr && isFloat(node.output()->dtype()) ? result : Role::Other;
    case Concat:
      return result;
    case Div:
    case Trilu:
    case SequenceAt:
      return isFirst ? result : Role::Other;
    default:
      return isFirst && (onlyCopies(node.op()) || isRelayout(node.op())) ? result : Role::Other;
  }
}

void clampMasks(Model& model, FloatNodes& kept) { MaskClamper(model, kept).run(); }

}  // namespace onnxopt::precision
