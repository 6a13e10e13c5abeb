#pragma once

#include <absl/container/flat_hash_map.h>

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ir/ops/axis_flow.h"

namespace onnxopt::padding {

/// Where a token's row in the batch, and its position in that row, are found in a tensor.
struct TokenLayout {
  /// Absent if the batch always has one row.
  std::optional<AxisPart> batch;
  AxisPart position;

  bool isSequenceMajor() const;
};

/// A layout in which the leading axes count the tokens and nothing else, and the rest are constant:
/// [batch, sequence, hidden], [batch * sequence, hidden], [sequence, batch, heads, size].
struct TokenAxes {
  size_t leadingAxes = 0;
  bool isSequenceMajor = false;

  bool operator==(const TokenAxes&) const = default;
};

/// A graph output that has a part for each token, and will be zero at padding.
struct TokenOutput {
  size_t index;
  std::string name;
  /// Its axes either count one thing each, or one of them counts all tokens.
  TokenLayout layout;
};

/// Whether `dims` could follow the leading axes: all are constant, and none is 0.
bool areFixed(std::span<const Dim> dims);

/// Follows the tokens of an embedding through the main graph and the branches of its Ifs.
///
/// Equal dimensions do not prove that an axis counts tokens: there may be as many heads as
/// positions, or the sequence may have been reversed. So a value has a layout only if each operator
/// on some path from the embedding is known to keep tokens in their places.
class TokenLayouts {
 public:
  /// The ids must have rank 1 or 2, and types must have been inferred. Linear.
  explicit TokenLayouts(const Node& embedding);

  // The layouts of its branches refer to it.
  TokenLayouts(const TokenLayouts&) = delete;
  TokenLayouts& operator=(const TokenLayouts&) = delete;
  ~TokenLayouts() = default;

  Graph& graph() const { return graph_; }
  /// The layouts in the branches of its Ifs, which is where early-exit puts the later layers.
  std::span<const std::unique_ptr<TokenLayouts>> branches() const { return branches_; }
  /// In a branch that gathers some rows of the batch: their numbers. Otherwise null.
  Value* pickedRows() const { return pickedRows_; }
  /// Whether `node` is the Gather that picks those rows, or the one that puts them back.
  bool movesRows(const Node& node) const;

  /// The batch size in this graph, and that of the ids.
  Dim batch() const { return batch_; }
  Dim wholeBatch() const { return outer_ != nullptr ? outer_->batch_ : batch_; }
  Dim sequence() const { return sequence_; }

  /// Null for a value that is not known to have a part for each token.
  const TokenLayout* layoutOf(const Value* value) const;
  std::optional<TokenAxes> tokenAxesOf(const Value* value) const;
  /// Whether it has a layout whose axes count the batch or the positions, and nothing besides.
  bool hasOwnAxes(const Value* value) const;
  std::vector<TokenOutput> tokenOutputs() const;

 private:
  TokenLayouts(const TokenLayouts& outer, Graph& branch);

  bool picksRows(const Node& node) const;
  const TokenLayout* layoutOfOutput(size_t index) const;
  void followBranches(const Node& node);
  void follow(const Node& node);
  void followReshape(const Value& from, const Value& to);
  bool followAxes(const Value& from, const AxisMap& axes, const Value& to);

  Graph& graph_;
  const TokenLayouts* outer_ = nullptr;
  Value* pickedRows_ = nullptr;
  std::vector<std::unique_ptr<TokenLayouts>> branches_;
  Dim batch_;
  Dim sequence_;
  absl::flat_hash_map<const Value*, TokenLayout> layouts_;
};

}  // namespace onnxopt::padding
