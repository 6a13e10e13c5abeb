#pragma once

#include <absl/container/flat_hash_map.h>

#include "ir/builder/builder.h"
#include "ir/tensor/rounding.h"

namespace onnxopt::precision {

/// The parts that all quantized forms of a MatMul or Gemm share.
class ProductBuilder : protected Builder {
 public:
  explicit ProductBuilder(Model& model) : Builder(model.graph()) {}

 protected:
  /// The first operand `x` of `original` as Float, changed to suit a weight that went through
  /// `transform`. Products of one graph must come in its order, as they share the result.
  Value* transformedInput(const Node& original, Value* x, const FeatureTransform& transform);
  /// What the rows of a table were, before `transform`.
  Value* restoredRows(Value* rows, const FeatureTransform& transform);
  /// The result of `original`, from the Float product `y` of its first two operands.
  Value* withScaleAndBias(const Node& original, Value* y);
  Value* converted(Value* x, DType dtype) { return x->dtype() == dtype ? x : cast(x, dtype); }

 private:
  Value* divided(Value* x, std::span<const float> factors);
  Value* quotientOf(const Value* gains, std::span<const float> factors);
  Value* rotated(Value* x, const FeatureTransform& transform, bool back);
  Value* scaled(Value* x, float factor);

  absl::flat_hash_map<std::tuple<const Graph*, const Value*, bool, int64_t, const float*>, Value*>
      inputs_;
  absl::flat_hash_map<std::pair<int64_t, bool>, Value*> rotations_;
};

/// Whether the division of `x` by a factor for each feature can become part of what computes it.
bool absorbsFactors(const Value& x);

/// Has the readers of `node` read `result`, which takes over its name.
void replaceResult(const Node& node, Value* result);

}  // namespace onnxopt::precision
