#include "passes/framework/resizing.h"

#include <algorithm>

#include "ir/shape/reshape.h"
#include "passes/framework/reshaping.h"

namespace onnxopt {
namespace {

constexpr int64_t kFirstOpsetWithAllowZero = 14;

/// The second operand of a Reshape or an Expand.
struct Target {
  Dims entries;
  bool allowsZero = false;
  /// Whether it is right for empty tensors too.
  bool isExact = true;
};

/// Expand broadcasts both ways, so 1 keeps a dimension.
Target expandTarget(const Resizing& resizing) {
  Dims entries = resizing.to;
  for (size_t fromEnd = 1; fromEnd <= std::min(entries.size(), resizing.from.size()); ++fromEnd) {
    Dim& entry = entries[entries.size() - fromEnd];
    if (entry == resizing.from[resizing.from.size() - fromEnd]) entry = 1;
  }
  return {entries};
}

Target reshapeTarget(const Resizing& resizing, int64_t opset) {
  const auto& [from, to] = resizing;
  if (const auto fixed = constantReshapeTarget(&from, to)) return {{fixed->begin(), fixed->end()}};
  const bool infersOne = !std::ranges::all_of(to, &Dim::isKnown);
  Target target{to};
  for (size_t i = 0; i < to.size(); ++i) {
    const bool copies = !to[i].isConstant() && i < from.size() && from[i] == to[i];
    target.entries[i] = copies ? 0 : to[i].isKnown() ? to[i] : -1;
    target.isExact &= !to[i].isKnown() || to[i].isPositive() || (copies && !infersOne);
  }
  if (target.isExact || infersOne || opset < kFirstOpsetWithAllowZero) return target;
  return {.entries = to, .allowsZero = true};
}

Target targetOf(const Node& node, const Resizing& resizing) {
  return node.is(Op::Expand) ? expandTarget(resizing)
                             : reshapeTarget(resizing, node.model().opset());
}

Value* listTarget(Builder& builder, const Target& target, SizeLister listOf) {
  const std::optional<Ints> fixed = constantsOf(target.entries);
  return fixed ? builder.list(*fixed) : listOf(target.entries);
}

std::optional<Reshaping> simplerReshaping(const Builder& builder, const Resizing& resizing) {
  return resizing.from.empty() ? std::nullopt : planReshape(builder, resizing.from, resizing.to);
}

}  // namespace

Dims resizedShape(const Value& value, size_t axis, Dim oldExtent, Dim newExtent) {
  Dims shape = *value.shape();
  shape[axis] = exactDiv(shape[axis], oldExtent) * newExtent;
  return shape;
}

std::optional<Dims> sizesToList(const Builder& builder, const Node& node,
                                const Resizing& resizing) {
  if (!node.is(Op::Expand) && simplerReshaping(builder, resizing)) return Dims();
  const Target target = targetOf(node, resizing);
  const bool isUsable = target.isExact && std::ranges::count(target.entries, -1) <= 1;
  return isUsable ? std::optional(target.entries) : std::nullopt;
}

Value* reshapeResized(Builder& builder, Value* x, const Resizing& resizing, SizeLister listOf) {
  if (const auto reshaping = simplerReshaping(builder, resizing))
    return reshaping->apply(builder, x);
  const Target target = reshapeTarget(resizing, builder.opset());
  Attributes attributes;
  if (target.allowsZero) attributes.push_back({"allowzero", int64_t{1}});
  return builder.create(Op::Reshape, {x, listTarget(builder, target, listOf)}, attributes);
}

Value* rebuildResized(Builder& builder, const Node& node, Value* x, const Resizing& resizing,
                      SizeLister listOf) {
  Value* result =
      node.is(Op::Expand)
          ? builder.create(Op::Expand, {x, listTarget(builder, expandTarget(resizing), listOf)})
          : reshapeResized(builder, x, resizing, listOf);
  if (result != x) {
    result->producer()->name = node.name;
    result->producer()->extras = node.extras;
  }
  return result;
}

void retarget(Builder& builder, Node& node, const Resizing& resizing, SizeLister listOf) {
  const Target target = targetOf(node, resizing);
  node.setInput(1, listTarget(builder, target, listOf));
  node.removeAttribute("allowzero");
  if (target.allowsZero) node.setAttribute("allowzero", int64_t{1});
}

}  // namespace onnxopt
