#include "passes/precision/int8_builder.h"

#include <numeric>

// With r the input after its FeatureTransform:
//
//   peak = max|r| for each row      q = round(127 * r / peak)
//   y = MatMulInteger(q, elements) * (scales / 127) * peak

namespace onnxopt::precision {
namespace {

constexpr double kStep = 1.0 / 127;
/// Gives a row of zeros a peak with a finite inverse.
constexpr double kLeastPeak = 1e-30;

/// Whether nothing reads `value` but the model's caller, perhaps through a reshape.
bool leavesModel(const Value* value) {
  const Node* reader = value->soleUser();
  if (reader != nullptr && isReshaping(reader->op()) && reader->output() != nullptr)
    reader = reader->output()->soleUser();
  return reader == &value->graph()->model().graph().returnNode();
}

}  // namespace

Value* Int8Builder::product(Node& original, Value* x, Int8Weight weight) {
  setInsertionPoint(original.graph(), &original);
  Value* input = transformedInput(original, x, weight.transform);
  Rows& rows = rows_[{&graph(), input}];
  if (rows.quantized == nullptr) rows = quantize(input);
  Node& integers = createNode(Op::MatMulInteger, {rows.quantized, weight.elements, zeroPoint()});
  integers.name = original.name;
  integers.extras = original.extras;

  // ONNX Runtime fuses one Mul of all scales into the product, which saves a copy of the logits.
  // But it would apply the peaks to a bias as well, so where one may follow they get their own Mul.
  Value* y = nullptr;
  if (original.input(2) == nullptr && leavesModel(original.output())) {
    Value* steps = create(Op::Mul, {rows.peaks, scalar(DType::Float, kStep)});
    y = dequantize(integers.output(), create(Op::Mul, {steps, weight.scales}), DType::Float);
  } else {
    Value* scales = create(Op::Mul, {stepSize(rows.peaks), weight.scales});
    y = create(Op::Mul, {dequantize(integers.output(), scales, DType::Float), rows.peaks});
  }
  return withScaleAndBias(original, y);
}

Value* Int8Builder::lookup(Node& original, Int8Weight table) {
  setInsertionPoint(original.graph(), &original);
  Values operands = original.inputs();
  operands[0] = table.elements;
  Value* elements = createLike(original, operands).output();
  operands[0] = table.scales;
  Node& scales = createLike(original, operands);
  scales.name.clear();
  return dequantize(elements, scales.output(), original.input(0)->dtype());
}

Value* Int8Builder::tiedLookup(Node& original, Int8Weight transposedTable) {
  setInsertionPoint(original.graph(), &original);
  Value* indices = original.input(1);
  Value* elements = gatherColumns(original, transposedTable.elements);
  Value* scales = unsqueeze(create(Op::Gather, {transposedTable.scales, indices}), {-1});
  return converted(
      restoredRows(dequantize(elements, scales, DType::Float), transposedTable.transform),
      original.input(0)->dtype());
}

Value* Int8Builder::restore(Node& reader, Int8Weight weight, const Tensor& original) {
  setInsertionPoint(reader.graph(), &reader);
  // Runtimes fold a Cast and a Mul as they load. A DequantizeLinear would run every time.
  Value* restored = dequantize(weight.elements, weight.scales, original.dtype());
  return restored->rank() == original.rank() ? restored : reshape(restored, original.dims());
}

/// What the Gather `original` would give from the transpose of `matrix`.
Value* Int8Builder::gatherColumns(const Node& original, Value* matrix) {
  Value* indices = original.input(1);
  // Without allowzero, no Reshape could restore the axes of empty indices.
  if (opset() < 14 || !has(Op::GatherElements) || !has(Op::Expand)) {
    Ints featuresLast(*indices->rank() + 1);
    std::iota(featuresLast.begin(), featuresLast.end() - 1, 1);
    return transpose(createLike(original, {matrix, indices}, {{"axis", int64_t{1}}}).output(),
                     featuresLast);
  }
  // Gather copies each byte by a call of its own, which takes three times as long.
  const int64_t features = matrix->constant()->dims()[0];
  Value* places = create(Op::Expand, {reshape(indices, {1, -1}), list({features, 1})});
  Value* columns = create(Op::GatherElements, {matrix, places}, {{"axis", int64_t{1}}});
  Value* target = concat({create(Op::Shape, {indices}), list({features})}, 0);
  return create(Op::Reshape, {transpose(columns, {1, 0}), target}, {{"allowzero", int64_t{1}}});
}

Int8Builder::Rows Int8Builder::quantize(Value* rotated) {
  Value* magnitudes = create(Op::Abs, {rotated});
  Value* largest = reduce(Op::ReduceMax, magnitudes, {-1}, true);
  // A maximum may pass over a NaN, and integers have none. The sum carries it into the row's scale.
  Value* zeroOrNaN =
      create(Op::Mul, {reduce(Op::ReduceSum, magnitudes, {-1}, true), scalar(DType::Float, 0)});
  Value* peaks = create(Op::Sum, {largest, zeroOrNaN, scalar(DType::Float, kLeastPeak)});
  Value* unit = create(Op::Mul, {rotated, create(Op::Reciprocal, {peaks})});
  return {create(Op::QuantizeLinear, {unit, scalar(DType::Float, kStep), zeroPoint()}), peaks};
}

/// kStep, as a value that is not constant. ONNX Runtime scales a product's sums while they are in
/// the cache only if their scale is a Mul that is left after folding.
Value* Int8Builder::stepSize(Value* anyPeaks) {
  Value*& step = stepSizes_[&graph()];
  if (step == nullptr) {
    // No sum of peaks is below zero, not even a NaN or that of no rows.
    Value* sum = reduce(Op::ReduceSum, anyPeaks, {}, /*keepDims=*/false);
    Value* isNegative = create(Op::Less, {sum, scalar(DType::Float, 0)});
    Value* one = cast(create(Op::Not, {isNegative}), DType::Float);
    step = create(Op::Mul, {one, scalar(DType::Float, kStep)});
  }
  return step;
}

Value* Int8Builder::dequantize(Value* elements, Value* scales, DType dtype) {
  return converted(create(Op::Mul, {cast(elements, DType::Float), scales}), dtype);
}

/// Activations are unsigned, as the fast kernels of x86 want them.
Value* Int8Builder::zeroPoint() {
  if (zeroPoint_ == nullptr) zeroPoint_ = scalar(DType::UInt8, 128);
  return zeroPoint_;
}

}  // namespace onnxopt::precision
