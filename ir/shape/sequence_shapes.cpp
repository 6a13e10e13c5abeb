#include "ir/shape/sequence_shapes.h"

#include <algorithm>
#include <vector>

#include "ir/ops/operands.h"

namespace onnxopt {
namespace {

/// Bounds the work for one node, however long the sequence is.
constexpr size_t kMostSequenceSteps = 64;

std::optional<Dims> shapeOfParts(const Node& split) {
  std::optional<Dims> shape = split.input(0)->type.shape;
  const auto axis =
      shape ? normalizeAxis(split.intAttribute("axis", 0), shape->size()) : std::nullopt;
  if (!axis) return std::nullopt;
  if (split.intAttribute("keepdims", 1) != 0) {
    (*shape)[*axis] = split.input(1) == nullptr ? Dim(1) : Dim();
    return shape;
  }
  // The specification ignores keepdims beside given sizes, and ONNX Runtime does not always.
  if (split.input(1) != nullptr) return std::nullopt;
  shape->erase(shape->begin() + *axis);
  return shape;
}

/// Adds the shapes of all that `container` may hold. False if some are out of sight.
bool collectElementShapes(const Value* container, std::vector<std::optional<Dims>>& shapes) {
  for (size_t step = 0; step < kMostSequenceSteps; ++step) {
    const Node* node = container != nullptr ? container->producer() : nullptr;
    if (node == nullptr || node->inputCount() > kMostSequenceSteps) return false;
    switch (node->opName().op) {
      case Op::Optional:
      case Op::SequenceConstruct:
      case Op::SequenceEmpty:
        for (const Value* element : node->inputs())
          shapes.push_back(element != nullptr ? element->type.shape : std::nullopt);
        return true;
      case Op::SplitToSequence:
        shapes.push_back(shapeOfParts(*node));
        return true;
      case Op::SequenceInsert:
        shapes.push_back(node->input(1)->type.shape);
        break;
      case Op::Identity:
      case Op::SequenceErase:
        break;
      default:
        return false;
    }
    container = node->input(0);
  }
  return false;
}

/// What the shapes of all elements of `container` have in common.
std::optional<Dims> elementShapeOf(const Value* container) {
  std::vector<std::optional<Dims>> shapes;
  if (!collectElementShapes(container, shapes) || shapes.empty()) return std::nullopt;
  std::optional<Dims> common = shapes.front();
  for (const std::optional<Dims>& shape : shapes) {
    if (!shape || shape->size() != common->size()) return std::nullopt;
    std::ranges::transform(*common, *shape, common->begin(),
                           [](Dim a, Dim b) { return a == b ? a : Dim(); });
  }
  return common;
}

}  // namespace

std::optional<Dims> shapeFromContainer(const Node& node) {
  const Op op = node.opName().op;
  if (op == Op::SequenceAt || op == Op::OptionalGetElement) return elementShapeOf(node.input(0));
  if (op != Op::ConcatFromSequence) return std::nullopt;
  std::optional<Dims> shape = elementShapeOf(node.input(0));
  if (!shape) return std::nullopt;
  const bool stacks = node.intAttribute("new_axis", 0) != 0;
  const auto axis = normalizeAxis(node.intAttribute("axis", 0), shape->size() + (stacks ? 1 : 0));
  if (!axis) return std::nullopt;
  if (stacks) shape->insert(shape->begin() + *axis, Dim());
  (*shape)[*axis] = Dim();
  return shape;
}

}  // namespace onnxopt
