#include "passes/padding/token_layout.h"

#include <algorithm>
#include <utility>

#include "ir/graph.h"
#include "ir/ops/axis_parts.h"
#include "ir/ops/operands.h"
#include "passes/framework/match.h"
#include "passes/padding/embedding.h"

namespace onnxopt::padding {
namespace {

/// The bool vector behind `indices`, if they are `Squeeze(NonZero(flags))`.
const Value* flagsPickedBy(const Value* indices) {
  const Node* nonZero = beforeReshaping(indices)->producerIf(Op::NonZero);
  return nonZero != nullptr && nonZero->input(0)->rank() == 1 ? beforeReshaping(nonZero->input(0))
                                                              : nullptr;
}

/// Whether `places` is `CumSum(flags) - 1`, which takes the rows that `picked` picks back to where
/// they were. Early exit ignores what the other rows get.
bool undoesPicking(const Value* places, const Value* picked) {
  const std::optional<ScalarOperation> less = scalarOperationOf(places->producer(), Op::Sub);
  const Node* sum = less && less->number == 1 ? less->x->producerIf(Op::CumSum) : nullptr;
  return sum != nullptr && sum->attributes().empty() &&
         beforeReshaping(sum->input(0)) == flagsPickedBy(picked);
}

}  // namespace

bool areFixed(std::span<const Dim> dims) {
  return std::ranges::all_of(dims, [](Dim dim) { return dim.isConstant() && dim.isPositive(); });
}

bool TokenLayout::isSequenceMajor() const {
  if (!batch) return false;
  return batch->axis == position.axis ? position.step != 1 : position.axis < batch->axis;
}

TokenLayouts::TokenLayouts(const Node& embedding) : graph_(embedding.graph()) {
  const Dims& ids = *embedding.input(kIdsOperand)->shape();
  batch_ = ids.size() == 2 ? ids.front() : 1;
  sequence_ = ids.back();
  layouts_[embedding.output()] = {batch_ != 1 ? std::optional(AxisPart{0}) : std::nullopt,
                                  AxisPart{ids.size() - 1}};
  for (const Node* node = embedding.next(); node != nullptr; node = node->next()) follow(*node);
}

TokenLayouts::TokenLayouts(const TokenLayouts& outer, Graph& branch)
    : graph_(branch), outer_(&outer), batch_(outer.batch_), sequence_(outer.sequence_) {
  for (const Node& node : branch.nodes()) {
    if (pickedRows_ != nullptr || !picksRows(node)) continue;
    pickedRows_ = node.input(1);
    batch_ = dimensionOf(pickedRows_, 0);
  }
  for (const Node& node : branch.nodes()) {
    if (picksRows(node) && node.input(1) == pickedRows_) {
      layouts_[node.output()] = *outer.layoutOf(node.input(0));
    } else {
      follow(node);
    }
  }
}

bool TokenLayouts::picksRows(const Node& node) const {
  const TokenLayout* layout = node.is(Op::Gather) ? outer_->layoutOf(node.input(0)) : nullptr;
  return layout != nullptr && layout->batch && axisOf(node) == layout->batch->axis &&
         isWholeAxis(*node.input(0), *layout->batch, outer_->batch_) &&
         node.input(1)->rank() == 1 && flagsPickedBy(node.input(1)) != nullptr;
}

bool TokenLayouts::movesRows(const Node& node) const {
  if (pickedRows_ == nullptr || !node.is(Op::Gather)) return false;
  return node.input(1) == pickedRows_ ? picksRows(node) : undoesPicking(node.input(1), pickedRows_);
}

// In terms of the whole batch.
const TokenLayout* TokenLayouts::layoutOfOutput(size_t index) const {
  const Value* value = graph_.output(index);
  if (pickedRows_ == nullptr) return layoutOf(value);
  if (const Node* zeroing = value->producerIf(Op::Where); zeroing && fillOf(zeroing->input(2))) {
    if (sameShape(value, zeroing->input(1))) value = zeroing->input(1);
  }
  const Node* gather = value->producerIf(Op::Gather);
  if (gather == nullptr || !undoesPicking(gather->input(1), pickedRows_)) return nullptr;
  const TokenLayout* layout = layoutOf(gather->input(0));
  const bool restoresBatch = layout != nullptr && axisOf(*gather) == layout->batch->axis &&
                             isWholeAxis(*gather->input(0), *layout->batch, batch_);
  return restoresBatch ? layout : nullptr;
}

// A result has a layout if the branches agree on it. One that is filled with a number has any.
void TokenLayouts::followBranches(const Node& node) {
  const size_t first = branches_.size();
  for (Graph* branch : node.subgraphs()) branches_.emplace_back(new TokenLayouts(*this, *branch));
  for (size_t i = 0; i < node.outputCount(); ++i) {
    const TokenLayout* common = nullptr;
    const auto agrees = [&](const std::unique_ptr<TokenLayouts>& branch) {
      const Value* output = branch->graph_.output(i);
      if (!sameShape(output, node.output(i))) return false;
      const TokenLayout* own = branch->layoutOfOutput(i);
      if (own == nullptr) return fillOf(output).has_value();
      const TokenLayout* other = std::exchange(common, own);
      return other == nullptr || (isSamePart(own->position, other->position) &&
                                  (!own->batch || isSamePart(*own->batch, *other->batch)));
    };
    if (std::ranges::all_of(branches().subspan(first), agrees) && common != nullptr) {
      const TokenLayout layout = *common;
      layouts_[node.output(i)] = layout;
    }
  }
}

const TokenLayout* TokenLayouts::layoutOf(const Value* value) const {
  if (const auto found = layouts_.find(value); found != layouts_.end()) return &found->second;
  return outer_ != nullptr && pickedRows_ == nullptr ? outer_->layoutOf(value) : nullptr;
}

std::optional<TokenAxes> TokenLayouts::tokenAxesOf(const Value* value) const {
  const TokenLayout* layout = layoutOf(value);
  if (layout == nullptr) return std::nullopt;
  const std::span<const Dim> shape = *value->shape();
  size_t leading = 1 + std::max(layout->position.axis, layout->batch ? layout->batch->axis : 0);
  // In [sequence, 1, hidden], the 1 is the batch.
  if (!layout->batch && leading == 1 && shape.size() > 2 && shape[1] == 1) ++leading;
  const bool fits = product(shape.first(leading)) == batch_ * sequence_ &&
                    areFixed(shape.subspan(leading)) && isNumeric(value->dtype());
  return fits ? std::optional(TokenAxes{leading, layout->isSequenceMajor()}) : std::nullopt;
}

bool TokenLayouts::hasOwnAxes(const Value* value) const {
  const TokenLayout* layout = layoutOf(value);
  return layout != nullptr && (*value->shape())[layout->position.axis] == sequence_ &&
         (!layout->batch || (*value->shape())[layout->batch->axis] == batch_);
}

std::vector<TokenOutput> TokenLayouts::tokenOutputs() const {
  std::vector<TokenOutput> outputs;
  for (size_t i = 0; i < graph_.outputCount(); ++i) {
    const Value* value = graph_.output(i);
    if (tokenAxesOf(value) || (hasOwnAxes(value) && isNumeric(value->dtype()))) {
      outputs.push_back({i, graph_.outputInfo(i).name, *layoutOf(value)});
    }
  }
  return outputs;
}

void TokenLayouts::follow(const Node& node) {
  if (node.is(Op::If) && outer_ == nullptr) return followBranches(node);
  if (node.output() == nullptr) return;
  if (isReshaping(node.op())) {
    if (layoutOf(node.input(0)) != nullptr) followReshape(*node.input(0), *node.output());
    return;
  }
  for (const Use& use : node.operands()) {
    if (layoutOf(use.value()) == nullptr) continue;
    const auto axes = independentAxes(node, use.index());
    if (!axes || !followAxes(*use.value(), *axes, *node.output())) continue;
    for (const Value* further : node.outputs().subspan(1)) {
      if (further != nullptr) followAxes(*use.value(), *axes, *further);
    }
    return;
  }
  if (layoutOf(node.input(0)) == nullptr) return;
  if (const auto axes = alignedAxes(node)) followAxes(*node.input(0), *axes, *node.output());
}

void TokenLayouts::followReshape(const Value& from, const Value& to) {
  if (to.shape() == nullptr) return;
  const TokenLayout source = *layoutOf(&from);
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
  TokenLayout layout = *layoutOf(&from);
  if (!move(layout.position) || (layout.batch && !move(*layout.batch))) return false;
  layouts_[&to] = layout;
  return true;
}

}  // namespace onnxopt::padding
