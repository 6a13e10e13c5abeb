#pragma once

#include <absl/container/flat_hash_map.h>

#include <optional>
#include <vector>

#include "passes/padding/real_tokens.h"
#include "passes/padding/row_axes.h"
#include "passes/padding/token_layout.h"

namespace onnxopt::padding {

/// What is known of some elements of a tensor.
struct MaskValue {
  enum class Kind : uint8_t {
    Unknown,
    /// They are `number`.
    Exactly,
    /// They are not `number`.
    OtherThan,
    /// They are `number`, which is far below 0, plus a score.
    Near,
  };
  Kind kind = Kind::Unknown;
  double number = 0;
  /// Whether they are the real tokens' elements of an integer or bool mask, and so taken to be 1.
  bool isMask = false;

  bool is(double value) const { return kind == Kind::Exactly && number == value; }
  /// Whether Softmax gives them no weight beside an ordinary score.
  bool isHidden() const;
};

/// Follows an attention mask back to the padding, by evaluating the operators between on what is
/// known of a real token or of a padded one. Scores and attention's values are taken to be finite.
class MaskValues {
 public:
  MaskValues(const TokenLayouts& layouts, const PaddingIndicators& indicators)
      : layouts_(layouts), indicators_(indicators) {}

  /// The elements of `value` at which all positions in `axes` are real tokens of their row.
  MaskValue atRealTokens(const Value& value, const RowAxes& axes);
  /// The elements of `value` at which the position `key` is padding.
  MaskValue atPadding(const Value& value, const std::optional<AxisPart>& batch,
                      const AxisPart& key);
  /// Whether scores, or an Attention's mask, give no weight to the padding along `key`.
  bool hidesPadding(const Value& value, const RowAxes& axes, const AxisPart& key);

 private:
  struct Query {
    RowAxes axes;
    bool isReal;
    /// Whether the batch is that of the ids, and not the rows that a branch picks from it.
    bool hasAllRows;
  };

  MaskValue evaluate(const Value& value, const Query& query, int depth);
  MaskValue evaluateNode(const Node& node, const Query& query, int depth);
  std::optional<MaskValue> valueAtSource(const Value& value, const Query& query) const;
  BatchShape shapeFor(const Query& query) const;

  const TokenLayouts& layouts_;
  const PaddingIndicators& indicators_;
  absl::flat_hash_map<const Value*, std::vector<std::pair<Query, MaskValue>>> known_;
};

}  // namespace onnxopt::padding
