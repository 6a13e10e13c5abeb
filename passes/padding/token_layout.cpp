#include "passes/padding/token_layout.h"

#include <algorithm>

#include "ir/graph.h"
#include "ir/ops/operands.h"
#include "passes/padding/embedding.h"

namespace onnxopt::padding {

bool areFixed(std::span<const Dim> dims) {
  return std::ranges::all_of(dims, [](Dim dim) { return dim.isConstant() && dim.isPositive(); });
}

bool TokenLayout::isSequenceMajor() const {
  if (!batch) return false;
  return batch->axis == position.axis ? position.step != 1 : position.axis < batch->axis;
}

TokenLayouts::TokenLayouts(const Node& embedding) {
  const Dims& ids = *embedding.input(kIdsOperand)->shape();
  batch_ = ids.size() == 2 ? ids.front() : 1;
  sequence_ = ids.back();
  layouts_[embedding.output()] = {batch_ != 1 ? std::optional(AxisPart{0}) : std::nullopt,
                                  AxisPart{ids.size() - 1}};
  for (const Node* node = embedding.next(); node != nullptr; node = node->next()) follow(*node);
}

const TokenLayout* TokenLayouts::layoutOf(const Value* value) const {
  const auto found = layouts_.find(value);
  return found != layouts_.end() ? &found->second : nullptr;
}

std::optional<TokenRows> TokenLayouts::rowsOf(const Value* value) const {
  const TokenLayout* layout = layoutOf(value);
  if (layout == nullptr) return std::nullopt;
  const std::span<const Dim> shape = *value->shape();
  size_t leading = 1 + std::max(layout->position.axis, layout->batch ? layout->batch->axis : 0);
  // In [sequence, 1, hidden], the 1 is the batch.
  if (!layout->batch && leading == 1 && shape.size() > 2 && shape[1] == 1) ++leading;
  const bool fits = product(shape.first(leading)) == batch_ * sequence_ &&
                    areFixed(shape.subspan(leading)) && isNumeric(value->dtype());
  return fits ? std::optional(TokenRows{leading, layout->isSequenceMajor()}) : std::nullopt;
}

bool TokenLayouts::hasOwnAxes(const Value* value) const {
  const TokenLayout* layout = layoutOf(value);
  return layout != nullptr && (*value->shape())[layout->position.axis] == sequence_ &&
         (!layout->batch || (*value->shape())[layout->batch->axis] == batch_);
}

void TokenLayouts::follow(const Node& node) {
  if (node.output() == nullptr) return;
  if (isReshaping(node.op())) {
    if (layouts_.contains(node.input(0))) followReshape(*node.input(0), *node.output());
    return;
  }
  for (const Use& use : node.operands()) {
    if (!layouts_.contains(use.value())) continue;
    const auto axes = independentAxes(node, use.index());
    if (!axes || !followAxes(*use.value(), *axes, *node.output())) continue;
    for (const Value* further : node.outputs().subspan(1)) {
      if (further != nullptr) followAxes(*use.value(), *axes, *further);
    }
    return;
  }
  if (!layouts_.contains(node.input(0))) return;
  if (const auto axes = alignedAxes(node)) followAxes(*node.input(0), *axes, *node.output());
}

void TokenLayouts::followReshape(const Value& from, const Value& to) {
  if (to.shape() == nullptr) return;
  const TokenLayout source = layouts_.at(&from);
  const auto position = throughReshape(source.position, sequence_, *from.shape(), *to.shape());
  const auto batch = source.batch
                         ? throughReshape(*source.batch, batch_, *from.shape(), *to.shape())
                         : std::nullopt;
  if (position && (batch || !source.batch)) layouts_[&to] = {batch, *position};
}

bool TokenLayouts::followAxes(const Value& from, const AxisMap& axes, const Value& to) {
  const auto move = [&](AxisPart& place) {
    const int64_t target = axes[place.axis];
    if (target == kNoAxis || dimensionOf(&to, target) != (*from.shape())[place.axis]) return false;
    place.axis = target;
    return true;
  };
  TokenLayout layout = layouts_.at(&from);
  if (!move(layout.position) || (layout.batch && !move(*layout.batch))) return false;
  layouts_[&to] = layout;
  return true;
}

}  // namespace onnxopt::padding
