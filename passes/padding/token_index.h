#pragma once

#include <absl/container/flat_hash_map.h>

#include <array>
#include <optional>

#include "ir/builder/builder.h"
#include "passes/padding/token_flags.h"

namespace onnxopt::padding {

/// The rows that have real tokens, and where these are. All but `count` are vectors.
struct RowSpans {
  Value* count;
  /// Their numbers in the batch.
  Value* rows;
  /// The range of each among the packed tokens.
  Value* starts;
  Value* ends;
  /// For each packed token, its position in its row.
  Value* columns;
  /// All positions of a padded row, counted from 0.
  Value* allColumns;
  /// Where the real tokens are if each of these rows starts with its own, and is padded after them.
  Value* stackedTokens;
};

/// Builds the operators that move between padded and packed tensors. Needs opset 11.
///
/// A packed tensor keeps its rank, so that axes and broadcasting keep their meaning: its leading
/// axes become [1, ..., tokens]. If any position is left out, the stand-in comes first: one padded
/// position that is computed on behalf of all. The tokens follow in their order. Unpacking gives
/// every padded position the stand-in's values. So whatever a model writes over its padding
/// survives, such as the zeros before a sum or the -1e9 before a maximum. A packed tensor is empty
/// only if the ids are.
class TokenIndex {
 public:
  TokenIndex(Builder& builder, const TokenFlags& flags, const TokenLayouts& layouts);

  const TokenFlags& flags() const { return flags_; }

  /// `features` are the dimensions of `padded` after its leading ones.
  /// `place` builds in the graph of the index or within it.
  Value* pack(Builder& place, Value* padded, TokenAxes tokenAxes, const Ints& features);
  /// `shape` is that of the result.
  Value* unpack(Builder& place, Value* packed, TokenAxes tokenAxes, const Dims& shape);

  /// `grid`, which is [batch, sequence], ready to broadcast against a packed tensor of `rank`.
  Value* besidePacked(Value* grid, TokenAxes tokenAxes, size_t rank);
  /// `grid`, ready to broadcast against a padded tensor with whole axes for batch and sequence.
  Value* besidePadded(Value* grid, const TokenLayout& layout, size_t rank);

  const RowSpans& rowSpans();
  /// A bool that says whether attention is to run on the padded batch, and not in a Loop.
  Value* attendsAtOnce(bool mayHavePadding);
  /// A table with `features` that holds `fill` for the stand-in, and no real token.
  Value* standInOf(TensorPtr fill, const Ints& features);

  /// Whether each of `dims` is constant, or a multiple of the rows, the positions or the tokens.
  bool canList(std::span<const Dim> dims) const;
  /// A rank 1 tensor of such dimensions.
  Value* list(std::span<const Dim> dims);

  /// The numbers below `size`, which is a list of one.
  Value* countTo(Value* size);

  /// A Reshape target that gives a packed tensor.
  static Ints packedShape(TokenAxes tokenAxes, const Ints& features);

 private:
  Value* buildStandIn();
  Value* arranged(Value* grid, bool sequenceMajor, std::span<const Dim> shape);
  std::optional<Dim> unitOf(Dim dim) const;
  Value* sizeOf(Dim dim);
  Value* positions(bool sequenceMajor);
  Value* inverse(bool sequenceMajor, std::span<const Dim> shape);

  Builder& builder_;
  Dim batch_;
  Dim sequence_;
  TokenFlags flags_;
  /// [batch, 1]: the number of tokens in each row, and the place of its first among the packed.
  Value* lengths_;
  Value* starts_;
  /// [1, 1], or [1, 0] if nothing is left out: the stand-in's place among the padded tokens.
  Value* standIn_;
  std::optional<RowSpans> rowSpans_;
  Value* attendsAtOnce_ = nullptr;
  /// [1, tokens]: where each packed token is among the padded ones, by isSequenceMajor.
  std::array<Value*, 2> positions_ = {};
  /// [batch, sequence]: where each position is among the packed tokens.
  Value* inverse_;
  absl::flat_hash_map<std::pair<bool, Dims>, Value*> shapedInverses_;
};

/// Whether TokenIndex::pack made `ids`, in this run or an earlier one.
bool arePacked(const Value* ids);

/// The dimensions of `value` after the leading ones, which must be constant.
Ints featuresOf(const Value& value, TokenAxes tokenAxes);

}  // namespace onnxopt::padding
