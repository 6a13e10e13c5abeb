#pragma once

#include <absl/container/flat_hash_map.h>

#include "passes/precision/product_builder.h"

namespace onnxopt::precision {

/// The two constants of a Quantized.
struct Int8Weight {
  Value* elements = nullptr;
  Value* scales = nullptr;
  /// Of the weight of a product.
  FeatureTransform transform = {};
};

/// Builds what stands in for the readers of quantized weights, each in front of that reader.
class Int8Builder : public ProductBuilder {
 public:
  using ProductBuilder::ProductBuilder;

  /// The result of a MatMul or Gemm, from a weight that is quantizedByColumns. Products must come
  /// in the order of their graph, so that they can share what an earlier one built. `x` stands for
  /// the first operand, and may have more axes.
  Value* product(Node& original, Value* x, Int8Weight weight);

  /// The result of a Gather or Slice, from a table that is quantizedByRows.
  Value* lookup(Node& original, Int8Weight table);

  /// The result of a Gather, from a table whose transpose is quantizedByColumns. The rank of its
  /// indices is known.
  Value* tiedLookup(Node& original, Int8Weight transposedTable);

  /// A whole weight from Int8Weights::byFilters, in the type and shape of `original`.
  Value* restore(Node& reader, Int8Weight weight, const Tensor& original);

 private:
  /// Rotated activations in 8 bits, and the largest magnitude that each row had.
  struct Rows {
    Value* quantized = nullptr;
    Value* peaks = nullptr;
  };

  Value* gatherColumns(const Node& original, Value* matrix);
  Rows quantize(Value* rotated);
  Value* stepSize(Value* anyPeaks);
  Value* dequantize(Value* elements, Value* scales, DType dtype);
  Value* zeroPoint();

  absl::flat_hash_map<std::pair<const Graph*, const Value*>, Rows> rows_;
  absl::flat_hash_map<const Graph*, Value*> stepSizes_;
  Value* zeroPoint_ = nullptr;
};

}  // namespace onnxopt::precision
