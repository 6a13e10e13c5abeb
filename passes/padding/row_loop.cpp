#include "passes/padding/row_loop.h"

#include <algorithm>
#include <functional>
#include <memory>
#include <numeric>

#include "ir/ops/operands.h"
#include "passes/framework/resizing.h"
#include "passes/shapes/dimension_arithmetic.h"

namespace onnxopt::padding {
namespace {

/// From this opset on, a Loop can carry a sequence.
constexpr int64_t kFirstOpsetCarryingSequences = 13;

Value* addBodyInput(Graph& body, std::string name, const Type& type) {
  Value* input = body.addInput(std::move(name));
  input->type = type;
  input->declared = std::make_unique<Annotation>(Annotation{.type = type});
  return input;
}

Value* gatherAlong(Builder& builder, Value* x, Value* indices, size_t axis) {
  return builder.create(Op::Gather, {x, indices}, {{"axis", static_cast<int64_t>(axis)}});
}

class RowLoopBuilder {
 public:
  RowLoopBuilder(Builder& outer, TokenIndex& index, const TokenLayouts& layouts)
      : outer_(outer),
        index_(index),
        layouts_(layouts),
        spans_(index.rowSpans()),
        body_(outer.model().newGraph()),
        inner_(body_),
        rowLength_(outer.model().dims().symbol("")) {
    body_.name = "attention_of_row";
    const Dims scalar;
    trip_ = addBodyInput(body_, "row", {DType::Int64, scalar});
    Value* goesOn = addBodyInput(body_, "goes_on", {DType::Bool, scalar});
    body_.addOutput(inner_.create(Op::Identity, {goesOn}), {});
    Value* start = inner_.create(Op::Gather, {spans_.starts, trip_});
    Value* end = inner_.create(Op::Gather, {spans_.ends, trip_});
    tokens_ = inner_.create(Op::Range, {start, end, inner_.scalar(DType::Int64, 1)});
  }

  Value* build(const RowAttention& attention, absl::FunctionRef<Value*(Value*)> packed) {
    for (const RowTensor& tensor : attention.tensors) {
      switch (tensor.source) {
        case RowTensor::Source::Tokens:
          built_.push_back(tokensOfRow(tensor, packed(tensor.value)));
          break;
        case RowTensor::Source::Gathered:
          built_.push_back(gather(tensor));
          break;
        case RowTensor::Source::Constant:
          built_.push_back(inner_.scalar(tensor.value->dtype(), tensor.constant));
          break;
        case RowTensor::Source::Computed:
          built_.push_back(compute(tensor, attention));
          break;
      }
    }
    const Value& result = *attention.tensors.back().value;
    const TokenAxes tokenAxes = *layouts_.tokenAxesOf(&result);
    const Ints features = featuresOf(result, tokenAxes);
    const Ints table = TokenIndex::packedShape({1}, features);
    Value* ofRow = inner_.reshape(built_.back(), table);
    Value* standIn = index_.standInOf(Tensor::scalar(result.dtype(), 1), features);
    Value* joined = canUseSequence(result.dtype()) ? joinBySequence(ofRow, standIn)
                                                   : joinByStacking(ofRow, standIn, table);
    return outer_.reshape(joined, TokenIndex::packedShape(tokenAxes, features));
  }

 private:
  Value* tokensOfRow(const RowTensor& tensor, Value* packed) {
    const size_t axis = layouts_.tokenAxesOf(tensor.value)->leadingAxes - 1;
    Value* tokens = gatherAlong(inner_, packed, tokens_, axis);
    if (tensor.axes.hasPositionsOn(axis)) return tokens;
    return reshapeResized(inner_, tokens, forRow(tensor),
                          std::bind_front(&RowLoopBuilder::listOf, this));
  }

  /// The shape of `tensor` for the row at hand.
  Resizing forRow(const RowTensor& tensor) const {
    Dims sizes = *tensor.value->shape();
    const RowAxes& axes = tensor.axes;
    if (axes.batch) sizes[axes.batch->axis] = exactDiv(sizes[axes.batch->axis], layouts_.batch());
    for (const AxisPart& part : axes.positions)
      sizes[part.axis] = exactDiv(sizes[part.axis], layouts_.sequence()) * rowLength_;
    return {{}, sizes};
  }

  Value* listOf(std::span<const Dim> dims) {
    return materializeList(inner_, dims, [&](Dim) { return inner_.create(Op::Shape, {tokens_}); });
  }

  Value* compute(const RowTensor& tensor, const RowAttention& attention) {
    const Node& node = *tensor.value->producer();
    Values operands = node.inputs();
    for (size_t i = 0; i < operands.size(); ++i) {
      if (!tensor.operands[i]) continue;
      const size_t source = *tensor.operands[i];
      const bool hidesNothing =
          node.is(Op::Attention) && attention.tensors[source].source == RowTensor::Source::Constant;
      operands[i] = hidesNothing ? nullptr : built_[source];
    }
    while (operands.back() == nullptr) operands.pop_back();
    if (hasShapeOperand(node.op()))
      return rebuildResized(inner_, node, operands[0], forRow(tensor),
                            std::bind_front(&RowLoopBuilder::listOf, this));
    // Without its list of axes, a Squeeze would drop a row of one token too.
    if (node.is(Op::Squeeze) && axesOf(node)) return inner_.squeeze(operands[0], *axesOf(node));
    Value* result = inner_.createLike(node, operands).output(tensor.value->index());
    if (!isBroadcasting(node.op())) return result;
    // A mask that became a scalar may have had the highest rank.
    size_t rank = 0;
    for (size_t i = 0; i < operands.size(); ++i) {
      const Value* operand = operands[i]->isConstant() ? operands[i] : node.input(i);
      rank = std::max(rank, *operand->rank());
    }
    Ints lost(*tensor.value->rank() - rank);
    std::iota(lost.begin(), lost.end(), 0);
    return inner_.unsqueeze(result, lost);
  }

  Value* gather(const RowTensor& tensor) {
    const RowAxes& axes = tensor.axes;
    // Also where the shape seems to fit already, as InputAssumptions may have mistaken a 1.
    Dims full(*tensor.value->rank(), 1);
    if (axes.batch) full[axes.batch->axis] = layouts_.batch();
    for (const AxisPart& part : axes.positions) full[part.axis] = layouts_.sequence();
    Value* padded = outer_.create(Op::Expand, {tensor.value, index_.list(full)});

    Value* row = inner_.create(Op::Gather, {spans_.rows, inner_.unsqueeze(trip_, {0})});
    if (axes.batch) padded = gatherAlong(inner_, padded, row, axes.batch->axis);
    Value* columns = inner_.create(Op::Gather, {spans_.columns, tokens_});
    const auto gatherPositions = [&](Builder& builder) {
      Value* result = padded;
      for (const AxisPart& part : axes.positions) {
        result = gatherAlong(builder, result, columns, part.axis);
      }
      return result;
    };
    if (axes.positions.size() < 2) return gatherPositions(inner_);

    // Gathering single elements is several times slower than slicing, which serves without holes.
    Builder sliced(inner_.model().newGraph());
    Builder gathered(inner_.model().newGraph());
    sliced.graph().name = "row_without_holes";
    gathered.graph().name = "row_with_holes";
    Value* first = inner_.create(Op::Gather, {columns, inner_.list({0})});
    Value* last = inner_.create(Op::Gather, {columns, inner_.list({-1})});
    Value* end = inner_.create(Op::Add, {first, inner_.create(Op::Shape, {tokens_})});
    const Ints both = {static_cast<int64_t>(axes.positions[0].axis),
                       static_cast<int64_t>(axes.positions[1].axis)};
    Value* starts = sliced.concat({first, first}, 0);
    Value* ends = sliced.concat({end, end}, 0);
    sliced.graph().addOutput(sliced.create(Op::Slice, {padded, starts, ends, sliced.list(both)}),
                             {});
    gathered.graph().addOutput(gatherPositions(gathered), {});
    return inner_.create(Op::If, {inner_.create(Op::Less, {last, end})},
                         {{"then_branch", &sliced.graph()}, {"else_branch", &gathered.graph()}});
  }

  bool canUseSequence(DType dtype) const {
    return outer_.opset() >= kFirstOpsetCarryingSequences && dtype != DType::BFloat16 &&
           outer_.has(Op::SequenceEmpty) && outer_.has(Op::SequenceInsert) &&
           outer_.has(Op::ConcatFromSequence);
  }

  Value* joinBySequence(Value* ofRow, Value* standIn) {
    Value* empty =
        outer_.create(Op::SequenceEmpty, {}, {{"dtype", static_cast<int64_t>(standIn->dtype())}});
    Value* earlier = addBodyInput(body_, "earlier_rows", empty->type);
    body_.addOutput(inner_.create(Op::SequenceInsert, {earlier, ofRow}),
                    {"", {.type = empty->type}});
    Value* all = loop({outer_.create(Op::SequenceInsert, {empty, standIn})});
    return outer_.create(Op::ConcatFromSequence, {all}, {{"axis", int64_t{0}}});
  }

  /// A Loop stacks only results of one shape, so each row is repeated up to the padded length.
  Value* joinByStacking(Value* ofRow, Value* standIn, const Ints& table) {
    Value* repeated =
        inner_.create(Op::Mod, {spans_.allColumns, inner_.create(Op::Shape, {tokens_})});
    body_.addOutput(inner_.create(Op::Gather, {ofRow, repeated}), {});
    Value* stacked = outer_.reshape(loop({}), table);
    return outer_.concat({standIn, outer_.create(Op::Gather, {stacked, spans_.stackedTokens})}, 0);
  }

  Value* loop(Values carried) {
    Value* always = outer_.scalar(DType::Bool, 1);
    carried.insert(carried.begin(), {spans_.count, always});
    return outer_.create(Op::Loop, carried, {{"body", &body_}});
  }

  Builder& outer_;
  TokenIndex& index_;
  const TokenLayouts& layouts_;
  const RowSpans& spans_;
  Graph& body_;
  Builder inner_;
  /// A symbol for the number of real tokens in the row at hand.
  Dim rowLength_;
  Value* trip_;
  /// The numbers of the row's tokens among the packed ones.
  Value* tokens_;
  /// The value that was built for each of RowAttention::tensors.
  Values built_;
};

}  // namespace

Value* buildRowLoop(Builder& builder, TokenIndex& index, const TokenLayouts& layouts,
                    const RowAttention& attention, absl::FunctionRef<Value*(Value*)> packed) {
  return RowLoopBuilder(builder, index, layouts).build(attention, packed);
}

}  // namespace onnxopt::padding
