#include "passes/precision/masks.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <cmath>

#include "ir/tensor/rounding.h"

namespace onnxopt::precision {
namespace {

/// From here on, a number stands for infinity.
constexpr float kHuge = 1e7;
/// Two masks and a score still sum to less than half the largest float16.
constexpr double kClampedMask = 16000;

/// Null if no element is huge.
TensorPtr clamped(const TensorPtr& tensor) {
  if (tensor == nullptr || tensor->dtype() != DType::Float || tensor->isMissing() ||
      magnitudesOf(*tensor, 1).largest < kHuge) {
    return nullptr;
  }
  return ChunkWriter().map(*tensor, [](const Tensor& chunk) {
    std::vector<double> elements = *chunk.toDoubles();
    for (double& element : elements) {
      if (std::isfinite(element) && std::abs(element) >= kHuge)
        element = std::copysign(kClampedMask, element);
    }
    return Tensor::fromDoubles(DType::Float, chunk.dims(), elements);
  });
}

}  // namespace

Masks::Masks(Model& model, const Holds& holds)
    : model_(model),
      roles_(model.nodeIdLimit(), Role::Other),
      isHeld_(model.nodeIdLimit()),
      isActivation_(model.nodeIdLimit()) {
  const std::vector<Node*> nodes = nodesOf(model);
  for (const Node* node : nodes) {
    isHeld_[node->id()] = holds.of(*node) == Hold::Everything;
    isActivation_[node->id()] =
        isLayer(node->op()) || std::ranges::any_of(node->operands(), [&](const Use& use) {
          const Value* operand = use.value();
          return operand != nullptr && isFloat(operand->dtype()) &&
                 operand->producer() != nullptr && isActivation_[operand->producer()->id()];
        });
  }
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    Role role = Role::Mask;
    for (const Value* result : (*node)->outputs()) {
      if (result == nullptr) continue;
      for (const Use& use : result->uses()) role = std::min(role, roleOf(use));
    }
    roles_[(*node)->id()] = role;
  }
}

Masks::Role Masks::roleOf(const Use& use) const {
  using enum Op;
  const Node& node = use.user();
  if (isHeld_[node.id()]) return Role::Other;
  const Role result = roles_[node.id()];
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
      return other != nullptr && isActivation_[other->id()] ? std::min(result, Role::Scores)
                                                            : result;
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

void Masks::clamp() const {
  absl::flat_hash_map<const Value*, Value*> successors;
  forEachNode(model_.graph(), [&](Node& node) {
    if (node.is(Op::ConstantOfShape) && !isHeld_[node.id()] && roles_[node.id()] == Role::Mask) {
      const auto* fill = node.attribute<TensorPtr>("value");
      if (TensorPtr tensor = fill != nullptr ? clamped(*fill) : nullptr)
        node.setAttribute("value", std::move(tensor));
    }
    for (const Use& use : node.operands()) {
      Value* constant = use.value();
      if (constant == nullptr || !constant->isConstant() || !isMask(use)) continue;
      const auto [successor, isNew] = successors.try_emplace(constant, constant);
      if (TensorPtr tensor = isNew ? clamped(constant->constant()) : nullptr)
        successor->second = model_.addConstant(std::move(tensor), constant->name);
      node.setInput(use.index(), successor->second);
    }
  });
}

}  // namespace onnxopt::precision
