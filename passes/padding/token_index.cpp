#include "passes/padding/token_index.h"

#include "passes/padding/embedding.h"

namespace onnxopt::padding {
namespace {

/// The shape [-1, features...], which has a row for each token.
Ints asTable(Ints features) {
  features.insert(features.begin(), -1);
  return features;
}

}  // namespace

TokenIndex::TokenIndex(Builder& builder, Value* real, const TokenLayouts& layouts)
    : builder_(builder),
      batch_(layouts.batch()),
      sequence_(layouts.sequence()),
      real_(real->rank() == 1 ? builder.unsqueeze(real, {0}) : real) {
  Value* flat = builder_.reshape(real_, {-1});
  positions_[0] = builder_.concat({buildStandIn(), builder_.create(op::NonZero, {flat})}, 1);

  Value* ones = builder_.cast(flat, DType::Int64);
  Value* counts = builder_.create(op::CumSum, {ones, builder_.scalar(DType::Int64, 0)});
  inverse_ = builder_.create(
      op::Reshape, {builder_.create(op::Mul, {counts, ones}), builder_.create(op::Shape, {real_})});
}

// The first padded position in a row that has real tokens, since a model may compute nonsense for a
// row without any. Failing that any padded position, and failing that one that nothing will read.
Value* TokenIndex::buildStandIn() {
  Value* ones = builder_.cast(real_, DType::Float);
  Value* rowHasTokens = builder_.reduce(op::ReduceMax, ones, {1}, /*keepDims=*/true);
  Value* rank = builder_.create(op::Sub, {builder_.create(op::Add, {ones, ones}), rowHasTokens});
  return builder_.create(op::ArgMin, {builder_.reshape(rank, {1, -1})}, {{"axis", int64_t{1}}});
}

Value* TokenIndex::pack(Value* padded, TokenRows rows, const Ints& features) {
  Value* indices = positions(rows.isSequenceMajor);
  if (rows.leadingAxes != 2) indices = builder_.reshape(indices, packedShape(rows, {}));
  return builder_.create(op::Gather, {builder_.reshape(padded, asTable(features)), indices});
}

Value* TokenIndex::unpack(Value* packed, TokenRows rows, const Dims& shape) {
  const Ints features = *constantsOf(std::span(shape).subspan(rows.leadingAxes));
  Value* table = rows.leadingAxes == 1 ? packed : builder_.reshape(packed, asTable(features));
  Value* indices = inverse(rows.isSequenceMajor, std::span(shape).first(rows.leadingAxes));
  return builder_.create(op::Gather, {table, indices});
}

Value* TokenIndex::realRows(TokenRows rows, size_t rank) {
  return pack(real_, {rows.leadingAxes, false}, Ints(rank - rows.leadingAxes, 1));
}

Value* TokenIndex::realPlaces(const TokenLayout& layout, size_t rank) {
  Dims shape(rank, 1);
  shape[layout.position.axis] = sequence_;
  if (layout.batch) shape[layout.batch->axis] = batch_;
  Value* real = layout.isSequenceMajor() ? builder_.transpose(real_, {1, 0}) : real_;
  return builder_.create(op::Reshape, {real, list(shape)});
}

Value* TokenIndex::list(std::span<const Dim> dims) {
  if (const auto sizes = constantsOf(dims)) return builder_.list(*sizes);
  Values parts;
  for (const Dim dim : dims) parts.push_back(sizeOf(dim));
  return builder_.concat(parts, 0);
}

Ints TokenIndex::packedShape(TokenRows rows, const Ints& features) {
  Ints shape = asTable(features);
  shape.insert(shape.begin(), rows.leadingAxes - 1, 1);
  return shape;
}

Value* TokenIndex::sizeOf(Dim dim) {
  if (dim.isConstant()) return builder_.list({dim.offset()});
  if (dim == batch_) return builder_.dimensions(real_, 0, 1);
  if (dim == sequence_) return builder_.dimensions(real_, 1, 2);
  return builder_.create(op::Mul, {sizeOf(batch_), sizeOf(sequence_)});
}

Value* TokenIndex::positions(bool sequenceMajor) {
  if (!sequenceMajor) return positions_[0];
  if (positions_[1] == nullptr) {
    Value* row = builder_.create(op::Div, {positions_[0], sizeOf(sequence_)});
    Value* column = builder_.create(op::Mod, {positions_[0], sizeOf(sequence_)});
    Value* start = builder_.create(op::Mul, {column, sizeOf(batch_)});
    positions_[1] = builder_.create(op::Add, {start, row});
  }
  return positions_[1];
}

Value* TokenIndex::inverse(bool sequenceMajor, std::span<const Dim> shape) {
  const Dims dims(shape.begin(), shape.end());
  if (!sequenceMajor && dims == Dims{batch_, sequence_}) return inverse_;
  Value*& shaped = shapedInverses_[{sequenceMajor, dims}];
  if (shaped == nullptr) {
    Value* ordered = sequenceMajor ? builder_.transpose(inverse_, {1, 0}) : inverse_;
    shaped = builder_.create(op::Reshape, {ordered, list(shape)});
  }
  return shaped;
}

bool arePacked(const Value* ids) {
  const auto producer = [](const Value* value, Op op) {
    return value != nullptr ? beforeReshaping(value)->producerIf(op) : nullptr;
  };
  const Node* gather = producer(ids, op::Gather);
  const Node* positions = gather != nullptr ? producer(gather->input(1), op::Concat) : nullptr;
  return positions != nullptr && producer(positions->input(1), op::NonZero) != nullptr;
}

Ints featuresOf(const Value& value, TokenRows rows) {
  return *constantsOf(std::span(*value.shape()).subspan(rows.leadingAxes));
}

}  // namespace onnxopt::padding
