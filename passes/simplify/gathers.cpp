#include "passes/simplify/gathers.h"

#include <algorithm>

#include "ir/ops/operands.h"
#include "passes/consumers/consumer_faults.h"
#include "passes/framework/match.h"
#include "passes/framework/reshaping.h"
#include "passes/framework/rewriter.h"

namespace onnxopt::simplify {
namespace {

/// Whether `indices`, of any shape, holds 0, 1, 2 and so on, `count` in all.
bool countsUpTo(const Value* indices, Dim count) {
  if (indices->shape() == nullptr || product(*indices->shape()) != count) return false;
  const Node* producer = indices->producer();
  if (producer != nullptr && isReshaping(producer->op())) producer = producer->input(0)->producer();
  if (producer != nullptr && producer->is(Op::Range)) {
    return intOf(producer->input(0)) == 0 && intOf(producer->input(2)) == 1;
  }
  const std::optional<Ints> values = intsOf(indices);
  if (!values) return false;
  for (int64_t i = 0; i < std::ssize(*values); ++i) {
    if ((*values)[i] != i && (*values)[i] != i - std::ssize(*values)) return false;
  }
  return true;
}

// Gather(x: [b, n], Range(0, n), axis = 1) -> x
// Gather(x: [b, 1, n], 0, axis = 1) -> Squeeze(x)
//
// Taking every index in order moves no element. Picking from a shape is how simplify-shapes writes
// a dimension, so that stays.
bool dropFullGather(Node& gather, Rewriter& rewriter) {
  Value* x = gather.input(0);
  const auto axis = axisOf(gather);
  if (!axis || gather.output()->shape() == nullptr || x->contents != nullptr ||
      !countsUpTo(gather.input(1), dimensionOf(x, *axis)) || !isMovable(x->dtype())) {
    return false;
  }
  const auto reshaping = planReshape(rewriter, *x->shape(), *gather.output()->shape());
  if (!reshaping) return false;
  rewriter.replaceNode(gather, {reshaping->apply(rewriter, x)});
  return true;
}

// GatherND(x, Unsqueeze(indices, -1)) -> Gather(x, indices)
//
// Tuples of one index select along the first axis.
bool replaceGatherNd(Node& gather, Rewriter& rewriter) {
  const Node* reshape = gather.input(1)->producer();
  if (!rewriter.has(Op::Gather) || gather.intAttribute("batch_dims", 0) != 0 ||
      reshape == nullptr || !isReshaping(reshape->op()) || reshape->input(0)->shape() == nullptr) {
    return false;
  }
  Dims tuples = *reshape->input(0)->shape();
  tuples.push_back(1);
  if (gather.input(1)->type.shape != tuples || !isMovable(gather.input(0)->dtype())) return false;
  rewriter.replaceNode(gather, {rewriter.create(Op::Gather, {gather.input(0), reshape->input(0)})});
  return true;
}

// Gather(table, Slice([[0, 1, ..., n - 1]], 0:seq)) -> Slice(table as [1, n, d], 0:seq)
//
// Gathering commutes with slicing the indices, and gathering all rows in order only reshapes the
// table. Its bytes stay as they are, so they need not be present.
bool slicePositionTable(Node& gather, Rewriter& rewriter) {
  const TensorPtr& table = gather.input(0)->constant();
  const Node* slice = gather.input(1)->producerIf(Op::Slice);
  if (table == nullptr || slice == nullptr || !rewriter.has(Op::Slice) ||
      !gather.input(0)->hasOneUse() || axisOf(gather) != 0 || !slice->input(0)->isConstant()) {
    return false;
  }
  // An axis that counts from the end would mean another one in the table.
  const auto axes = listOperand(*slice, "axes", 3);
  if (!axes || std::ranges::any_of(*axes, [](int64_t axis) { return axis < 0; }) ||
      !countsUpTo(slice->input(0), table->dims()[0])) {
    return false;
  }
  Ints dims = *staticShapeOf(slice->input(0));
  dims.insert(dims.end(), table->dims().begin() + 1, table->dims().end());
  Values inputs = slice->inputs();
  inputs[0] = rewriter.constant(table->reshaped(std::move(dims)));
  inputs[0]->name = gather.input(0)->name;
  rewriter.replaceNode(gather, {rewriter.create(Op::Slice, inputs, slice->attributes())});
  return true;
}

/// Whether `reshape` removes exactly `axis`, which has size 1.
bool squeezes(const Node& reshape, size_t axis) {
  if (!isReshaping(reshape.op()) || dimensionOf(reshape.input(0), axis) != 1) return false;
  Dims shape = *reshape.input(0)->shape();
  shape.erase(shape.begin() + axis);
  return reshape.output()->type.shape == shape;
}

Value* createGather(Builder& builder, Value* x, size_t axis, TensorPtr indices) {
  return builder.create(Op::Gather, {x, builder.constant(std::move(indices))},
                        {{"axis", static_cast<int64_t>(axis)}});
}

TensorPtr scalarIndex(int64_t index) { return Tensor::list({&index, 1})->reshaped({}); }

// Squeeze(Slice(x, i:i+1)) -> Gather(x, i)
bool gatherSqueezedSlice(Node& reshape, Rewriter& rewriter) {
  const Node* slice = soleProducer(reshape.input(0));
  const auto ranges = slice != nullptr && slice->is(Op::Slice) ? rangesOf(*slice) : std::nullopt;
  if (!ranges || ranges->size() != 1 || !squeezes(reshape, ranges->front().axis)) return false;
  if (!isMovable(slice->input(0)->dtype()) || !rewriter.has(Op::Gather)) return false;
  const SliceRange& range = ranges->front();
  const Dim size = dimensionOf(slice->input(0), range.axis);
  const Dim first = extentOf(range, size).first;
  const auto index = first.isConstant() ? first.constant() : (first - size).constant();
  // Gather counts from the end since opset 11.
  if (!index || (*index < 0 && rewriter.opset() < 11)) return false;
  rewriter.replaceNode(reshape,
                       {createGather(rewriter, slice->input(0), range.axis, scalarIndex(*index))});
  return true;
}

// Squeeze of each part of Split(x, [1, 1, 1]) -> Gather(x, 0), Gather(x, 1), Gather(x, 2)
bool gatherSqueezedParts(Node& split, Rewriter& rewriter) {
  const auto axis = axisOf(split);
  const auto isSqueezed = [&](const Value* part) {
    const Node* reader = part != nullptr ? part->soleUser() : nullptr;
    return reader != nullptr && &reader->graph() == &split.graph() && reader->input(0) == part &&
           squeezes(*reader, *axis);
  };
  if (!axis || !rewriter.has(Op::Gather) || !isMovable(split.input(0)->dtype()) ||
      !std::ranges::all_of(split.outputs(), isSqueezed))
    return false;
  for (const Value* part : split.outputs()) {
    rewriter.replaceNode(*part->soleUser(), {createGather(rewriter, split.input(0), *axis,
                                                          scalarIndex(part->index()))});
  }
  return true;
}

// Unsqueeze(Gather(x, 3)) -> Gather(x, [3])
//
// The indices give the result their shape, so a reshape of only those axes can be done on them.
bool reshapeIndices(Node& reshape, Rewriter& rewriter) {
  const Node* gather = soleProducer(reshape.input(0));
  if (gather == nullptr || !gather->is(Op::Gather) || reshape.output()->shape() == nullptr) {
    return false;
  }
  const TensorPtr& indices = gather->input(1)->constant();
  const auto axis = axisOf(*gather);
  if (indices == nullptr || !axis || !rewriter.affords(indices->byteSize(), {gather})) return false;
  const std::span<const Dim> data = *gather->input(0)->shape();
  const std::span<const Dim> result = *reshape.output()->shape();
  const size_t trailing = data.size() - *axis - 1;
  if (result.size() < *axis + trailing ||
      !std::ranges::equal(data.first(*axis), result.first(*axis)) ||
      !std::ranges::equal(data.last(trailing), result.last(trailing))) {
    return false;
  }
  auto dims = constantsOf(result.subspan(*axis, result.size() - *axis - trailing));
  if (!dims || elementCountOf(*dims) != indices->elementCount()) return false;
  if (risksFault("dimension-as-k", reshape)) return false;
  Value* reshaped = rewriter.constant(indices->reshaped(std::move(*dims)));
  rewriter.replaceNode(reshape,
                       {rewriter.createLike(*gather, {gather->input(0), reshaped}).output()});
  return true;
}

}  // namespace

void addGatherRules(RuleSet& rules) {
  /// It takes every index in order.
  rules.add({.name = "drop-full-gather",
             .summary = "Remove a Gather that takes every index in order",
             .roots = {Op::Gather},
             .apply = dropFullGather});
  /// Unsqueezed indices, and no batch axes.
  rules.add({.name = "replace-gather-nd",
             .summary = "Use Gather for a GatherND with one index per tuple",
             .roots = {Op::GatherND},
             .apply = replaceGatherNd});
  /// Nothing else reads the table.
  rules.add({.name = "slice-position-table",
             .summary = "Slice a table instead of gathering consecutive rows",
             .roots = {Op::Gather},
             .apply = slicePositionTable,
             .late = true});
  /// The index is a constant, from opset 11 also from the end.
  rules.add({.name = "gather-squeezed-slice",
             .summary = "Use Gather for a Slice of one index whose axis is then removed",
             .roots = opsWhere(isReshaping),
             .apply = gatherSqueezedSlice});
  rules.add({.name = "gather-squeezed-parts",
             .summary = "Use Gathers for a Split whose parts all lose the axis",
             .roots = {Op::Split},
             .apply = gatherSqueezedParts,
             .late = true});
  /// Constant indices, and only their axes change.
  rules.add({.name = "reshape-indices",
             .summary = "Reshape the constant indices of a Gather instead of its result",
             .roots = opsWhere(isReshaping),
             .apply = reshapeIndices,
             .late = true});
}

}  // namespace onnxopt::simplify
