#include "passes/surgery/row_repairs.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/ops/operands.h"
#include "ir/support/error.h"
#include "ir/tensor/movement.h"
#include "passes/framework/resizing.h"
#include "passes/shapes/dimension_arithmetic.h"
#include "passes/shapes/input_dimensions.h"
#include "passes/surgery/inferred_size.h"

namespace onnxopt::surgery {
namespace {

bool hasEqualSlices(const TensorPtr& tensor, size_t axis) {
  const TensorPtr first = sliced(tensor, axis, 0, 1);
  const TensorPtr repeated = first != nullptr ? expanded(first, tensor->dims()) : nullptr;
  return repeated != nullptr && sameContents(*tensor, *repeated);
}

/// Whether all slices of `value` along `axis` are known to be equal. `budget` bounds the search.
bool isUniformAlong(const Value& value, size_t axis, int& budget) {
  if (dimensionOf(&value, axis) == 1) return true;
  if (value.constant() != nullptr) return hasEqualSlices(value.constant(), axis);
  const Node* node = value.producer();
  if (node == nullptr || --budget < 0) return false;
  if (node->is(Op::ConstantOfShape)) return true;
  if (node->is(Op::Expand) && node->input(0)->rank() &&
      axis + *node->input(0)->rank() < *value.rank()) {
    return true;
  }
  if (node->is(Op::Tile) && dimensionOf(node->input(0), axis) == 1) return true;
  const std::optional<Demand> demand = demandOn(*node, axis);
  return demand && std::ranges::all_of(*demand, [&](const OperandAxis& each) {
           return isUniformAlong(*node->input(each.operand), each.axis, budget);
         });
}

class RowRepairer {
 public:
  RowRepairer(Graph& graph, const RowPlaces& places, int64_t count)
      : graph_(graph),
        places_(places),
        count_(count),
        builder_(graph, graph.firstNode()),
        sources_(graph.model()),
        rowCount_(graph.model().dims().symbol("")) {
    graph.model().dims().assumeNonZero(rowCount_);
    for (const Node& node : graph.nodes()) {
      for (Value* result : node.outputs()) offerSizes(result);
    }
  }

  /// Goes backwards, so that each node still sees the old types of its operands.
  void run(Value& input) {
    const auto axis = static_cast<int64_t>(places_.at(&input).axis);
    const Node* first = graph_.firstNode();
    rows_ = builder_.dimensions(&input, axis, axis + 1);
    for (Node* next = first != nullptr ? graph_.lastNode() : nullptr; next != nullptr;) {
      Node& node = *std::exchange(next, next == first ? nullptr : next->previous());
      builder_.setInsertionPoint(graph_, &node);
      repair(node);
    }
  }

 private:
  void offerSizes(Value* value) {
    const auto place = places_.find(value);
    for (size_t axis = 0; value != nullptr && axis < value->rank().value_or(0); ++axis) {
      if (place == places_.end() || place->second.axis != axis) sources_.add(*value, axis);
    }
  }

  void repair(Node& node) {
    if (node.is(Op::Shape) || node.is(Op::Size)) return repairShapeRead(node);
    const auto result = std::ranges::find_if(
        node.outputs(), [&](const Value* value) { return places_.contains(value); });
    if (result == node.outputs().end()) return;
    const AxisPart& place = places_.at(*result);
    if (isReshaping(node.op()) || node.is(Op::Expand)) return repairTarget(node);
    if (node.is(Op::Slice)) return repairSlice(node, place.axis);
    if (node.is(Op::Resize)) return repairResize(node, place.axis);
    const auto data = places_.find(node.input(0));
    if (count_ == 1 && data != places_.end() && looksUpWithinRow(node, data->second))
      return repairLookUp(node);
    repeatSharedOperands(node, **result);
  }

  void replaceResult(const Node& node, Value* replacement) {
    replacement->name = node.output()->name;
    node.output()->replaceAllUsesWith(replacement);
  }

  /// `list`, which has `length` entries, with `entry` at `index`.
  Value* spliced(Value* list, int64_t length, int64_t index, Value* entry) {
    Values parts{entry};
    if (index > 0) parts.insert(parts.begin(), builder_.slice(list, {0}, {index}, {0}));
    if (index + 1 < length) parts.push_back(builder_.slice(list, {index + 1}, {length}, {0}));
    return builder_.concat(parts, 0);
  }

  Value* scaled(Value* size, Value* numerator, Value* denominator) {
    return builder_.create(Op::Div, {builder_.create(Op::Mul, {size, numerator}), denominator});
  }

  /// The size that `x` had along `axis` before the edit.
  Value* oldSize(Value* x, size_t axis) {
    if (const auto size = dimensionOf(x, axis).constant()) return builder_.list({*size});
    Value* size = builder_.dimensions(x, axis, axis + 1);
    return axis == places_.at(x).axis ? scaled(size, builder_.list({count_}), rows_) : size;
  }

  /// Whatever is computed from a shape must not change with the number of rows, be it a mean or an
  /// index. The nodes that do need the new size get it from their own repairs.
  void repairShapeRead(const Node& node) {
    Value* x = node.input(0);
    if (!places_.contains(x)) return;
    Values sizes;
    for (size_t axis = 0; axis < *x->rank(); ++axis) sizes.push_back(oldSize(x, axis));
    Value* shape = builder_.concat(sizes, 0);
    replaceResult(node, node.is(Op::Size)
                            ? builder_.reduce(Op::ReduceProd, shape, {}, /*keepDims=*/false)
                            : builder_.slice(shape, {node.intAttribute("start", 0)},
                                             {node.intAttribute("end", *x->rank())}, {0}));
  }

  Dims newShapeOf(const Value& value) const {
    return resizedShape(value, places_.at(&value).axis, count_, rowCount_);
  }

  /// Whether `size` can be computed before `node` runs.
  bool isKnownBefore(const Node& node, Dim size) const {
    const std::optional<Dims> symbols = symbolsOf(builder_, size);
    return symbols && std::ranges::all_of(*symbols, [&](Dim symbol) {
             const auto source = sources_.longestRun(Dims{symbol});
             return symbol == rowCount_ || (source && source->input->producer() != &node);
           });
  }

  void repairTarget(Node& node) {
    const std::optional<Ints> fixed = staticShapeOf(node.output());
    if (fixed && std::ranges::count(*fixed, 0) > 0) refuseNode(node, "gives an empty tensor");
    if (!fixed && !hasShapeOperand(node.op())) {
      // Without axes, a Squeeze would also remove that of a single row.
      if (node.is(Op::Squeeze)) replaceResult(node, builder_.squeeze(node.input(0), *axesOf(node)));
      return;
    }
    Resizing resizing{newShapeOf(*node.input(0)), newShapeOf(*node.output())};
    const Dims given = node.is(Op::Reshape) ? contentsOf(node.input(1)).value_or(Dims()) : Dims();
    int open = 0;
    for (size_t axis = 0; axis < resizing.to.size(); ++axis) {
      Dim& size = resizing.to[axis];
      if (isKnownBefore(node, size)) continue;
      // Inference doubts an entry that may be 0, which no size of a model without empty tensors is.
      const bool isGiven = axis < given.size() && !given[axis].isConstant() &&
                           axis != places_.at(node.output()).axis &&
                           isKnownBefore(node, given[axis]);
      size = isGiven ? given[axis] : Dim();
      open += isGiven ? 0 : 1;
    }
    if (open > (node.is(Op::Expand) ? 0 : 1))
      refuseNode(node, "has a target that is not known until the model runs");
    resizing.to = keepingInferredSize(node, resizing.to);
    const auto read = [&](Dim symbol) {
      return symbol == rowCount_ ? rows_ : sources_.build(builder_, Dims{symbol});
    };
    Value* x = node.input(0);
    Value* result = rebuildResized(builder_, node, x, resizing, [&](std::span<const Dim> dims) {
      return materializeList(builder_, dims, read);
    });
    replaceResult(node, result != x ? result : builder_.create(Op::Identity, {x}));
  }

  void repairSlice(Node& slice, size_t axis) {
    const std::vector<SliceRange> ranges = *rangesOf(slice);
    const auto range = std::ranges::find(ranges, axis, &SliceRange::axis);
    if (range == ranges.end()) return;
    const auto setEntry = [&, index = range - ranges.begin()](std::string_view name, size_t operand,
                                                              int32_t bound) {
      if (const Ints* attribute = slice.attribute<Ints>(name)) {
        Ints bounds = *attribute;
        bounds[index] = bound;
        return slice.setAttribute(name, std::move(bounds));
      }
      Value* list = slice.input(operand);
      const bool isWide = list->dtype() == DType::Int64 && bound > 0;
      Value* entry =
          builder_.constant(Tensor::fromInts(list->dtype(), {1}, Ints{isWide ? INT64_MAX : bound}));
      slice.setInput(operand, spliced(list, std::ssize(ranges), index, entry));
    };
    setEntry("starts", 1, 0);
    setEntry("ends", 2, INT32_MAX);
  }

  void repairResize(Node& resize, size_t axis) {
    Value* sizes = resize.input(3);
    const std::optional<size_t> index = resizeEntryOf(resize, axis);
    if (sizes == nullptr || !index) return;
    const Ints* axes = resize.attribute<Ints>("axes");
    const size_t length = axes != nullptr ? axes->size() : *resize.input(0)->rank();
    resize.setInput(
        3, spliced(sizes, length, *index, builder_.dimensions(resize.input(0), axis, axis + 1)));
  }

  void repairLookUp(const Node& node) {
    Value* data = node.input(0);
    Value* columns = builder_.squeeze(node.input(1), {0});
    if (node.is(Op::GatherND)) {
      columns = builder_.create(Op::Gather, {columns, builder_.scalar(DType::Int64, 1)},
                                {{"axis", int64_t{-1}}});
    } else {
      Ints rest = *constantsOf(std::span(*data->shape()).subspan(1));
      rest.insert(rest.begin(), -1);
      data = builder_.create(Op::Reshape, {data, builder_.concat({rows_, builder_.list(rest)}, 0)});
    }
    replaceResult(node, builder_.create(Op::Gather, {data, columns}, {{"axis", int64_t{1}}}));
  }

  void repeatSharedOperands(Node& node, const Value& result) {
    const AxisPart& place = places_.at(&result);
    const Dim resultSize = dimensionOf(&result, place.axis);
    std::vector<std::pair<size_t, Value*>> repeats;
    for (const Use& use : node.operands()) {
      if (use.value() == nullptr || places_.contains(use.value()) || readsNoElements(use)) continue;
      const std::optional<AxisMap> axes = resizableAxes(node, use.index());
      if (!axes) refuseNode(node, "is not known to keep rows apart");
      const auto found = std::ranges::find_if(*axes, [&](int64_t axis) {
        return axis != kNoAxis && axisInResult(node, result.index(), axis) == place.axis;
      });
      if (found == axes->end()) continue;
      const size_t axis = found - axes->begin();
      const Dim size = dimensionOf(use.value(), axis);
      if (size == 1 && (broadcasts(use) || resultSize.lowerBound() > 1)) continue;
      if (size != resultSize) refuseNode(node, "has an operand that may not fit the rows");
      repeats.emplace_back(use.index(), repeated(node, *use.value(), {axis, place.step}));
    }
    for (const auto& [index, value] : repeats) node.setInput(index, value);
  }

  /// `shared`, which is as large as if it had the old rows at `place`, for the new rows.
  Value* repeated(const Node& reader, Value& shared, const AxisPart& place) {
    const bool isWholeAxis = dimensionOf(&shared, place.axis) == count_;
    std::optional<Ints> dims = staticShapeOf(&shared);
    if (!isWholeAxis && (!dims || !place.step.isConstant()))
      refuseNode(reader, "has an operand whose size is not known, and would have to grow");
    // The elements before, at and after the row's index.
    const int64_t inner =
        dims ? (place.step * product(std::span(*shared.shape()).subspan(place.axis + 1))).offset()
             : 0;
    const Ints parts{inner > 0 ? *elementCountOf(*dims) / (inner * count_) : 0, count_, inner};
    int budget = 64;
    const bool isSameForAll =
        count_ == 1 || (shared.constant() != nullptr && inner > 0
                            ? hasEqualSlices(shared.constant()->reshaped(parts), 1)
                            : isUniformAlong(shared, place.axis, budget));
    if (!isSameForAll) {
      refuseNode(reader, fmt::format("reads {}, which is not known to be the same for every row{}",
                                     quote(shared.name), shared.isInput() ? "; free it too" : ""));
    }
    if (isWholeAxis) return repeatedFirst(&shared, *shared.rank(), place.axis);
    (*dims)[place.axis] = -1;
    return builder_.reshape(repeatedFirst(builder_.reshape(&shared, parts), parts.size(), 1),
                            *dims);
  }

  Value* repeatedFirst(Value* x, size_t rank, int64_t axis) {
    if (count_ > 1) x = builder_.slice(x, {0}, {1}, {axis});
    Value* repeats = spliced(builder_.list(Ints(rank, 1)), rank, axis, rows_);
    return builder_.create(builder_.has(Op::Expand) ? Op::Expand : Op::Tile, {x, repeats});
  }

  Graph& graph_;
  const RowPlaces& places_;
  int64_t count_;
  Builder builder_;
  /// Where to read the sizes that do not change with the rows.
  InputDimensions sources_;
  /// The new number of rows, as a symbol and as a list of one.
  Dim rowCount_;
  Value* rows_ = nullptr;
};

}  // namespace

void repairForRows(Graph& graph, const RowPlaces& places, Value& input, int64_t count) {
  RowRepairer(graph, places, count).run(input);
}

}  // namespace onnxopt::surgery
