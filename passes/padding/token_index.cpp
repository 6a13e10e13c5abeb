#include "passes/padding/token_index.h"

#include <algorithm>

#include "passes/padding/embedding.h"

namespace onnxopt::padding {
namespace {

/// A trip of a Loop takes about as long as attention on a dozen padded tokens.
constexpr int64_t kLongestShortRow = 8;
constexpr int64_t kMostFewRows = 7;

/// The shape [-1, features...], which has features for each token.
Ints asTable(Ints features) {
  features.insert(features.begin(), -1);
  return features;
}

}  // namespace

TokenIndex::TokenIndex(Builder& builder, const TokenFlags& flags, const TokenLayouts& layouts)
    : builder_(builder), batch_(layouts.batch()), sequence_(layouts.sequence()), flags_(flags) {
  const auto sumsBefore = [&](Value* x, int axis) {
    return builder_.create(Op::CumSum, {x, builder_.scalar(DType::Int64, axis)},
                           {{"exclusive", int64_t{1}}});
  };
  Value* ones = builder_.cast(flags_.computed, DType::Int64);
  lengths_ = builder_.reduce(Op::ReduceSum, ones, {1}, /*keepDims=*/true);
  standIn_ = buildStandIn();
  starts_ =
      builder_.create(Op::Add, {sumsBefore(lengths_, 0), builder_.dimensions(standIn_, 1, 2)});
  Value* tokens = builder_.create(Op::NonZero, {builder_.reshape(flags_.computed, {-1})});
  positions_[0] = builder_.concat({standIn_, tokens}, 1);
  inverse_ =
      builder_.create(Op::Mul, {builder_.create(Op::Add, {sumsBefore(ones, 1), starts_}), ones});
}

// The first padded position in a row that has real tokens, since a model may compute nonsense for a
// row without any. Failing that, any padded position. These rank -1 and 0, and tokens rank 1.
Value* TokenIndex::buildStandIn() {
  Value* ones = builder_.cast(flags_.computed, DType::Float);
  Value* rowHasTokens = builder_.cast(builder_.cast(lengths_, DType::Bool), DType::Float);
  Value* rank = builder_.create(Op::Sub, {builder_.create(Op::Add, {ones, ones}), rowHasTokens});
  Value* ranks = builder_.reshape(rank, {1, -1});
  // Without padding ArgMin finds this extra element, which the Slice then drops.
  Value* none = builder_.constant(Tensor::scalar(DType::Float, 0.5)->reshaped({1, 1}));
  Value* best =
      builder_.create(Op::ArgMin, {builder_.concat({ranks, none}, 1)}, {{"axis", int64_t{1}}});
  Value* places = builder_.dimensions(ranks, 1, 2);
  Value* placesLeft = builder_.create(Op::Sub, {places, builder_.squeeze(best, {0})});
  return builder_.create(Op::Slice, {best, builder_.list({0}), placesLeft, builder_.list({1})});
}

const RowSpans& TokenIndex::rowSpans() {
  if (rowSpans_) return *rowSpans_;
  const auto nonZeroIn = [&](Value* x) {
    return builder_.squeeze(builder_.create(Op::NonZero, {builder_.reshape(x, {-1})}), {0});
  };
  RowSpans& spans = rowSpans_.emplace();
  spans.rows = nonZeroIn(lengths_);
  spans.count = builder_.create(Op::Size, {spans.rows});
  Value* lengths = builder_.create(Op::Gather, {lengths_, spans.rows});
  Value* starts = builder_.create(Op::Gather, {starts_, spans.rows});
  spans.starts = builder_.squeeze(starts, {1});
  spans.ends = builder_.squeeze(builder_.create(Op::Add, {starts, lengths}), {1});
  spans.allColumns = countTo(sizeOf(sequence_));
  Value* grid =
      builder_.create(Op::Expand, {spans.allColumns, builder_.dimensions(flags_.computed, 0, 2)});
  spans.columns = pack(builder_, grid, {1}, {});
  spans.stackedTokens = nonZeroIn(builder_.create(Op::Less, {spans.allColumns, lengths}));
  return spans;
}

// A Loop loses on a single row that has no padding, and on many short rows. And its body may have
// dropped the mask, which a batch that is computed in full needs.
Value* TokenIndex::attendsAtOnce(bool mayHavePadding) {
  if (attendsAtOnce_ != nullptr) return attendsAtOnce_;
  const auto isAtMost = [&](Value* size, int64_t limit) {
    return builder_.create(Op::Less, {size, builder_.list({limit + 1})});
  };
  Value* rows = sizeOf(batch_);
  Value* isSingle = builder_.create(Op::Equal, {rows, builder_.list({1})});
  Value* isDense = isAtMost(builder_.dimensions(standIn_, 1, 2), 0);
  Value* result = builder_.create(Op::And, {isDense, isSingle});
  if (flags_.inFull != nullptr) result = builder_.create(Op::Or, {result, flags_.inFull});
  if (!mayHavePadding) return attendsAtOnce_ = result;
  Value* many = builder_.create(Op::Greater, {rows, builder_.list({kMostFewRows})});
  Value* manyShort =
      builder_.create(Op::And, {many, isAtMost(sizeOf(sequence_), kLongestShortRow)});
  return attendsAtOnce_ = builder_.create(Op::Or, {result, manyShort});
}

Value* TokenIndex::standInOf(TensorPtr fill, const Ints& features) {
  Values sizes = {builder_.dimensions(standIn_, 1, 2)};
  if (!features.empty()) sizes.push_back(builder_.list(features));
  return builder_.create(Op::Expand,
                         {builder_.constant(std::move(fill)), builder_.concat(sizes, 0)});
}

Value* TokenIndex::pack(Builder& place, Value* padded, TokenAxes tokenAxes, const Ints& features) {
  Value* indices = positions(tokenAxes.isSequenceMajor);
  if (tokenAxes.leadingAxes != 2) indices = builder_.reshape(indices, packedShape(tokenAxes, {}));
  return place.create(Op::Gather, {place.reshape(padded, asTable(features)), indices});
}

Value* TokenIndex::unpack(Builder& place, Value* packed, TokenAxes tokenAxes, const Dims& shape) {
  const Ints features = *constantsOf(std::span(shape).subspan(tokenAxes.leadingAxes));
  Value* table = tokenAxes.leadingAxes == 1 ? packed : place.reshape(packed, asTable(features));
  Value* indices =
      inverse(tokenAxes.isSequenceMajor, std::span(shape).first(tokenAxes.leadingAxes));
  return place.create(Op::Gather, {table, indices});
}

Value* TokenIndex::besidePacked(Value* grid, TokenAxes tokenAxes, size_t rank) {
  return pack(builder_, grid, {tokenAxes.leadingAxes, false},
              Ints(rank - tokenAxes.leadingAxes, 1));
}

Value* TokenIndex::besidePadded(Value* grid, const TokenLayout& layout, size_t rank) {
  Dims shape(rank, 1);
  shape[layout.position.axis] = sequence_;
  if (layout.batch) shape[layout.batch->axis] = batch_;
  return arranged(grid, layout.isSequenceMajor(), shape);
}

bool TokenIndex::canList(std::span<const Dim> dims) const {
  return std::ranges::all_of(dims, [&](Dim dim) { return unitOf(dim).has_value(); });
}

Value* TokenIndex::list(std::span<const Dim> dims) {
  if (const auto sizes = constantsOf(dims)) return builder_.list(*sizes);
  Values parts;
  for (const Dim dim : dims) parts.push_back(sizeOf(dim));
  return builder_.concat(parts, 0);
}

Ints TokenIndex::packedShape(TokenAxes tokenAxes, const Ints& features) {
  Ints shape = asTable(features);
  shape.insert(shape.begin(), tokenAxes.leadingAxes - 1, 1);
  return shape;
}

std::optional<Dim> TokenIndex::unitOf(Dim dim) const {
  for (const Dim unit : {Dim(1), batch_, sequence_, batch_ * sequence_}) {
    if (exactDiv(dim, unit).isConstant()) return unit;
  }
  return std::nullopt;
}

Value* TokenIndex::sizeOf(Dim dim) {
  if (dim.isConstant()) return builder_.list({dim.offset()});
  if (dim == batch_) return builder_.dimensions(flags_.computed, 0, 1);
  if (dim == sequence_) return builder_.dimensions(flags_.computed, 1, 2);
  const Dim factor = dim == batch_ * sequence_ ? batch_ : unitOf(dim).value();
  Value* first = sizeOf(factor);
  return builder_.create(Op::Mul, {first, sizeOf(exactDiv(dim, factor))});
}

Value* TokenIndex::countTo(Value* size) {
  Value* zero = builder_.scalar(DType::Int64, 0);
  Value* end = builder_.squeeze(size, {0});
  return builder_.create(Op::Range, {zero, end, builder_.scalar(DType::Int64, 1)});
}

// `grid`, which is [batch, sequence], under a shape that has the two on one axis or on two. A
// computed Reshape target would not do, as a size of 0 has another meaning there.
Value* TokenIndex::arranged(Value* grid, bool sequenceMajor, std::span<const Dim> shape) {
  if (sequenceMajor) grid = builder_.transpose(grid, {1, 0});
  Ints unitAxes;
  Ints target;
  for (const Dim dim : shape) {
    if (dim == 1) unitAxes.push_back(std::ssize(target));
    target.push_back(dim == 1 ? 1 : -1);
  }
  return unitAxes.size() + 2 == shape.size() ? builder_.unsqueeze(grid, unitAxes)
                                             : builder_.reshape(grid, target);
}

Value* TokenIndex::positions(bool sequenceMajor) {
  if (!sequenceMajor) return positions_[0];
  if (positions_[1] == nullptr) {
    Value* rows = builder_.unsqueeze(countTo(sizeOf(batch_)), {1});
    Value* columns = countTo(sizeOf(sequence_));
    Value* starts = builder_.create(Op::Mul, {columns, sizeOf(batch_)});
    positions_[1] = pack(builder_, builder_.create(Op::Add, {starts, rows}), {2}, {});
  }
  return positions_[1];
}

Value* TokenIndex::inverse(bool sequenceMajor, std::span<const Dim> shape) {
  Value*& shaped = shapedInverses_[{sequenceMajor, Dims(shape.begin(), shape.end())}];
  if (shaped == nullptr) shaped = arranged(inverse_, sequenceMajor, shape);
  return shaped;
}

bool arePacked(const Value* ids) {
  const auto producer = [](const Value* value, Op op) {
    return value != nullptr ? beforeReshaping(value)->producerIf(op) : nullptr;
  };
  const Node* gather = producer(ids, Op::Gather);
  const Node* positions = gather != nullptr ? producer(gather->input(1), Op::Concat) : nullptr;
  return positions != nullptr && producer(positions->input(1), Op::NonZero) != nullptr;
}

Ints featuresOf(const Value& value, TokenAxes tokenAxes) {
  return *constantsOf(std::span(*value.shape()).subspan(tokenAxes.leadingAxes));
}

}  // namespace onnxopt::padding
