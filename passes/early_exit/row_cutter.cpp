#include "passes/early_exit/row_cutter.h"

#include "ir/ops/operands.h"
#include "ir/shape/contents.h"
#include "passes/framework/resizing.h"
#include "passes/shapes/dimension_arithmetic.h"

namespace onnxopt::early_exit {

RowCutter::RowCutter(Graph& branch, const Condition& guard, const Placeholders& placeholders)
    : builder_(branch, branch.firstNode()),
      placeholders_(placeholders),
      rows_(rowCountOf(guard)),
      liveCount_(branch.model().dims().symbol("")),
      goesOn_(builder_.reshape(buildExceptions(builder_, guard), {-1})),
      live_(builder_.squeeze(builder_.create(Op::NonZero, {goesOn_}), {0})) {
  branch.model().dims().assumeNonZero(liveCount_);
  Value* ones = builder_.cast(goesOn_, DType::Int64);
  Value* counts = builder_.create(Op::CumSum, {ones, builder_.scalar(DType::Int64, 0)});
  places_ = builder_.create(Op::Sub, {counts, builder_.scalar(DType::Int64, 1)});
}

void RowCutter::add(Node& node, const RowCut* cut) {
  builder_.setInsertionPoint(builder_.graph(), &node);
  if (node.is(Op::Shape) && cuts_.contains(node.input(0)->producer())) answerShapeRead(node);
  if (cut == nullptr) return;
  cuts_[&node] = cut;
  // What the file says of the results holds for the whole batch.
  for (Value* result : node.outputs()) {
    if (result != nullptr) result->declared.reset();
  }
  if (hasShapeOperand(node.op())) resizeTarget(node, *cut);
  for (const OperandPart& operand : cut->operands) {
    node.setInput(operand.operand, liveRowsOf(node, operand, *cut));
  }
}

Value* RowCutter::withAllRows(Value& value) {
  const auto found = cuts_.find(value.producer());
  if (found == cuts_.end()) return &value;
  const RowCut& cut = *found->second;
  builder_.setInsertionPoint(builder_.graph());
  Value* indices = indicesAlong(places_, live_, (*value.shape())[cut.rows.axis], cut.rows.step);
  Value* all = builder_.create(Op::Gather, {&value, indices},
                               {{"axis", static_cast<int64_t>(cut.rows.axis)}});
  if (!cut.isGated || !isFloat(value.dtype())) return all;
  // A closed gate would let a neighbour's NaN through.
  Ints column(*value.rank(), 1);
  column[cut.rows.axis] = -1;
  Value* isLive = builder_.reshape(goesOn_, column);
  return builder_.create(Op::Where, {isLive, all, builder_.scalar(value.dtype(), 0)});
}

Value* RowCutter::liveRowsOf(const Node& node, const OperandPart& operand, const RowCut& cut) {
  Value* value = node.input(operand.operand);
  if (cuts_.contains(value->producer())) return value;
  Value*& result = gathered_[{value, operand.part.axis, operand.part.step}];
  if (result != nullptr) return result;
  const auto axis = static_cast<int64_t>(operand.part.axis);
  const Dim size =
      operand.mayBroadcast ? (*node.output()->shape())[cut.rows.axis] : dimensionOf(value, axis);
  Value* indices = indicesAlong(live_, goesOn_, size, operand.part.step);
  if (operand.mayBroadcast) {
    indices = builder_.create(Op::Mod, {indices, builder_.dimensions(value, axis, axis + 1)});
  }
  result = builder_.create(Op::Gather, {value, indices}, {{"axis", axis}});
  return result;
}

// The indices that pick `rows`, from as many as the vector `count` is long, along an axis that may
// count other things too. `size` is that of the axis while it has the whole batch.
Value* RowCutter::indicesAlong(Value* rows, Value* count, Dim size, Dim step) {
  if (size == rows_) return rows;
  const auto range = [&](Dim end) {
    Value* limit = builder_.squeeze(placeholders_.list(builder_, Dims{end}), {0});
    return builder_.create(
        Op::Range, {builder_.scalar(DType::Int64, 0), limit, builder_.scalar(DType::Int64, 1)});
  };
  const auto nest = [&](Value* outer, Value* length, Value* inner) {
    Value* starts = builder_.create(Op::Mul, {builder_.unsqueeze(outer, {1}), length});
    return builder_.reshape(builder_.create(Op::Add, {starts, inner}), {-1});
  };
  Value* blocks = range(exactDiv(size, step * rows_));
  Value* picked = nest(blocks, builder_.create(Op::Shape, {count}), rows);
  Value* within = range(step);
  return nest(picked, builder_.create(Op::Shape, {within}), within);
}

// Shapes that the model computed still count the whole batch, so the sizes are rebuilt.
void RowCutter::resizeTarget(Node& node, const RowCut& cut) {
  const Value& x = *node.input(0);
  const Resizing resizing{
      .from = cut.operands.empty()
                  ? *x.shape()
                  : resizedShape(x, cut.operands.front().part.axis, rows_, liveCount_),
      .to = resizedShape(*node.output(), cut.rows.axis, rows_, liveCount_)};
  const auto read = [&](Dim symbol) {
    return symbol == liveCount_ ? builder_.create(Op::Shape, {live_})
                                : placeholders_.list(builder_, Dims{symbol});
  };
  retarget(builder_, node, resizing,
           [&](std::span<const Dim> dims) { return materializeList(builder_, dims, read); });
}

void RowCutter::answerShapeRead(Node& shape) {
  shape.output()->replaceAllUsesWith(placeholders_.list(builder_, *dimensionsReadBy(shape)));
}

}  // namespace onnxopt::early_exit
