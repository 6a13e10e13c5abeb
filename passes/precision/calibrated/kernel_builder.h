#pragma once

#include "ir/builder/builder.h"
#include "passes/precision/calibrated/filters.h"

namespace onnxopt::precision::calibrated {

/// A uint8 tensor, and what its numbers mean.
struct QuantizedValue {
  Value* elements = nullptr;
  const Grid* grid = nullptr;
  /// Integers have no NaN. This float, [N, 1, ...], is NaN for a row that had one, and otherwise 0.
  Value* zeroOrNaN = nullptr;
};

/// Builds integer kernels as runtimes read them: an operator between DequantizeLinear and
/// QuantizeLinear. The floats between those two are equalised and padded, as the integers are.
class KernelBuilder : private Builder {
 public:
  explicit KernelBuilder(Model& model) : Builder(model.graph()) {}

  using Builder::setInsertionPoint;

  /// The operators that it cannot do without.
  bool hasOperators() const;

  /// From and to the floats of the original model, whose value `like` has the shape to return.
  QuantizedValue enter(Value* x, const Grid& grid);
  Value* leave(QuantizedValue x, const Value& like);

  /// With the window of `original`, or a pointwise one if that is null.
  QuantizedValue convolve(const Node* original, QuantizedValue x, const Filters& filters,
                          const Grid& grid);
  /// `original` on other data. Its further operands stay.
  QuantizedValue apply(const Node& original, std::span<const QuantizedValue> inputs,
                       const Grid& grid);
  /// `op`, without attributes.
  QuantizedValue apply(Op op, std::span<const QuantizedValue> inputs, const Grid& grid);
  /// A node that only moves the elements of `x`.
  QuantizedValue move(const Node& original, QuantizedValue x, const Grid& grid);
  /// The zeroOrNaN of a result that reads both.
  Value* joinNaNs(Value* a, Value* b) { return a == b ? a : create(Op::Add, {a, b}); }

 private:
  Value* scaleOf(const Grid& grid) { return scalar(DType::Float, grid.scale); }
  Value* zeroPointOf(const Grid& grid) { return scalar(DType::UInt8, grid.zeroPoint); }
  Value* zerosLike(const Tensor& perFilter, DType dtype);
  QuantizedValue quantize(Value* x, const Grid& grid);
  Value* dequantize(QuantizedValue x);
  Value* perChannel(const Value& like, std::span<const double> factors);
  Value* repeatPixels(Value* x, int64_t count);
};

}  // namespace onnxopt::precision::calibrated
