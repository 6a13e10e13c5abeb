#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "passes/padding/mask_values.h"

namespace onnxopt::padding {

/// A tensor that attention needs for one row, and how to get it.
struct RowTensor {
  enum class Source : uint8_t {
    /// The row's part of a packed tensor: queries, keys or values.
    Tokens,
    /// Picked from a padded tensor at the row's real positions: a position bias, a causal mask.
    Gathered,
    /// A mask that is `constant` at all real tokens.
    Constant,
    /// From `operands`, by a copy of the node that computes it for the batch.
    Computed,
  };
  Value* value;
  RowAxes axes;
  Source source;
  double constant = 0;
  /// For each operand, its index in RowAttention::tensors. Absent for one that is read whole.
  std::vector<std::optional<size_t>> operands = {};
  /// Whether it depends on a sum over the keys.
  bool isAttended = false;
};

/// An attention that gives the same at real tokens if each row runs alone, without its padding.
///
/// Every node in it is independent along the batch and the positions, except that it may normalize
/// and sum over keys whose weight is shown to be 0 at padding.
struct RowAttention {
  /// Each after its operands. The last is the result, which has features for each token.
  std::vector<RowTensor> tensors;
};

inline constexpr size_t kMaskOperand = 3;

/// Whether an Attention reads or writes a KV cache, or gives its scores.
bool usesCache(const Node& attention);

/// The pairs of axes, one of each factor, that a product sums over.
std::vector<std::array<size_t, 2>> contractedAxesOf(const Node& product);

/// Whether `node` is an Attention, or a Softmax of each query's scores.
bool isAttention(const Node& node, const TokenLayouts& layouts);

/// Walks back from values that have features for each token, to find attention behind them.
class RowAttentionFinder {
 public:
  RowAttentionFinder(const TokenLayouts& layouts, const PaddingIndicators& indicators)
      : layouts_(layouts), masks_(layouts, indicators) {}

  /// The attention that ends in `result`, if there is one that can run row by row. Bounded time.
  std::optional<RowAttention> endingIn(Value& result);

  /// Why the first attention that it met could not, or empty. Safe to print.
  const std::string& firstObstacle() const { return firstObstacle_; }

 private:
  using OperandAxes = std::optional<std::vector<RowAxes>>;

  std::optional<size_t> visit(Value& value, const RowAxes& axes, bool mayBeConstant);
  std::optional<size_t> visitSideInput(Value& value, const RowAxes& axes);
  std::optional<size_t> compute(Value& value, const RowAxes& axes);
  OperandAxes throughSoftmax(const Node& softmax, RowAxes axes, size_t keys);
  OperandAxes throughAttentionOperator(const Node& attention, const RowAxes& axes);
  bool addKeyAxes(const Node& product, std::vector<RowAxes>& operands);
  bool mayReplaceByConstant(const Node& node, size_t operand, const std::vector<RowAxes>& axes);
  bool keepsScoresToItself();
  std::optional<size_t> add(RowTensor tensor);
  std::nullopt_t fail(std::string reason);
  BatchShape shape() const { return {layouts_.batch(), layouts_.sequence()}; }

  const TokenLayouts& layouts_;
  MaskValues masks_;
  std::string firstObstacle_;
  // The walk at hand.
  std::vector<RowTensor> tensors_;
  size_t visits_ = 0;
  bool hasMetAttention_ = false;
};

}  // namespace onnxopt::padding
