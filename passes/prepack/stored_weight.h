#pragma once

#include <optional>
#include <vector>

#include "ir/node.h"

namespace onnxopt {
class Rewriter;
}  // namespace onnxopt

namespace onnxopt::prepack {

/// A constant, and the conversions (QuantizeLinear, DequantizeLinear, Cast) through which its
/// readers see it. Rearranging it happens in front of those, so it stays as narrow as it is stored.
class StoredWeight {
 public:
  /// Absent unless `value` is such a weight, and the only way to reach its constant.
  static std::optional<StoredWeight> behind(Value* value);

  const TensorPtr& tensor() const { return constant_->constant(); }
  bool isConverted() const { return !conversions_.empty(); }
  bool lacksData() const;
  /// Whether all elements are converted alike, so that they may move anywhere.
  bool isConvertedUniformly() const;

  // Each builds what is to replace the value, and counts the bytes for the report.

  /// Null if the permutation does not fit, or if shared scales would be stored twice.
  Value* transposed(const Ints& permutation, Rewriter& rewriter) const;
  /// The same conversions, which must be uniform, of other elements.
  Value* withElements(TensorPtr elements, Rewriter& rewriter) const;

 private:
  bool affordsNewScales(const Rewriter& rewriter) const;
  Value* store(TensorPtr elements, Rewriter& rewriter) const;

  Value* constant_ = nullptr;
  /// The one that reads the constant comes first.
  std::vector<const Node*> conversions_;
};

}  // namespace onnxopt::prepack
