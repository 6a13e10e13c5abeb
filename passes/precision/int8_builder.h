#pragma once

#include <absl/container/flat_hash_map.h>

#include "ir/builder/builder.h"

namespace onnxopt::precision {

/// The two constants of a Quantized.
struct Int8Weight {
  Value* elements = nullptr;
  Value* scales = nullptr;
  /// How many features are rotated together.
  int64_t block = 1;
};

/// Builds what stands in for the readers of quantized weights, each in front of that reader.
class Int8Builder : private Builder {
 public:
  explicit Int8Builder(Model& model) : Builder(model.graph()) {}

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
  Rows quantize(Value* x, Int8Weight weight);
  Value* rotate(Value* x, Int8Weight weight, bool back);
  Value* stepSize(Value* anyPeaks);
  Value* dequantize(Value* elements, Value* scales, DType dtype);
  Value* converted(Value* x, DType dtype);
  Value* scaled(Value* x, float factor, DType dtype);
  Value* zeroPoint();

  absl::flat_hash_map<std::tuple<const Graph*, const Value*, bool, int64_t>, Rows> rows_;
  absl::flat_hash_map<const Graph*, Value*> stepSizes_;
  absl::flat_hash_map<std::pair<int64_t, bool>, Value*> rotations_;
  Value* zeroPoint_ = nullptr;
};

}  // namespace onnxopt::precision
