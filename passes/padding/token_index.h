#pragma once

#include <absl/container/flat_hash_map.h>

#include <array>

#include "passes/framework/builder.h"
#include "passes/padding/token_layout.h"

namespace onnxopt::padding {

/// Builds the operators that move between padded and packed tensors. Needs opset 11.
///
/// A packed tensor keeps its rank, so that axes and broadcasting keep their meaning: its leading
/// axes become [1, ..., tokens]. Row 0 is the stand-in, one padded position that is computed on
/// behalf of all, and the real tokens follow in their order. Unpacking gives every padded position
/// the stand-in's values. So whatever a model writes over its padding survives, such as the zeros
/// before a sum or the -1e9 before a maximum, and a packed tensor is never empty.
class TokenIndex {
 public:
  /// `real` is true at real tokens, and has the shape of the ids.
  TokenIndex(Builder& builder, Value* real, const TokenLayouts& layouts);

  /// `features` are the dimensions of `padded` after its leading ones.
  Value* pack(Value* padded, TokenRows rows, const Ints& features);
  /// `shape` is that of the result.
  Value* unpack(Value* packed, TokenRows rows, const Dims& shape);

  /// Whether each row of a packed tensor of `rank` is real, ready to broadcast against it.
  Value* realRows(TokenRows rows, size_t rank);
  /// The same for a padded tensor that has the batch and the positions on axes of their own.
  Value* realPlaces(const TokenLayout& layout, size_t rank);

  /// A rank 1 tensor of `dims`, each of which is constant or counts rows, positions or tokens.
  Value* list(std::span<const Dim> dims);

  /// A Reshape target that gives a packed tensor.
  static Ints packedShape(TokenRows rows, const Ints& features);

 private:
  Value* buildStandIn();
  Value* sizeOf(Dim dim);
  Value* positions(bool sequenceMajor);
  Value* inverse(bool sequenceMajor, std::span<const Dim> shape);

  Builder& builder_;
  Dim batch_;
  Dim sequence_;
  /// [batch, sequence]
  Value* real_;
  /// [1, tokens]: where each packed row is among the padded ones, by isSequenceMajor.
  std::array<Value*, 2> positions_ = {};
  /// [batch, sequence]: the packed row of each position.
  Value* inverse_;
  absl::flat_hash_map<std::pair<bool, Dims>, Value*> shapedInverses_;
};

/// Whether TokenIndex::pack made `ids`, in this run or an earlier one.
bool arePacked(const Value* ids);

/// The dimensions of `value` after the leading ones, which must be constant.
Ints featuresOf(const Value& value, TokenRows rows);

}  // namespace onnxopt::padding
