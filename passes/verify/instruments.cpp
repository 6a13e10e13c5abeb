#include "passes/verify/instruments.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <span>
#include <vector>

#include "ir/shape/inference.h"
#include "ir/structure.h"
#include "ir/tensor/mask_thresholds.h"
#include "passes/measure/comparison.h"

namespace onnxopt::verification {
namespace {

// A sketch deals the elements into buckets, each with a random sign, which keeps L2 distances.
// Huge elements, such as those of a mask, have buckets of their own, where they cannot drown the
// rest.
constexpr size_t kBuckets = 64;
constexpr size_t kTypeField = 0;
constexpr size_t kSizeField = 1;
constexpr size_t kShapeField = 2;
constexpr size_t kOrdinaryBuckets = 3;
constexpr size_t kHugeBuckets = kOrdinaryBuckets + kBuckets;

uint64_t scrambled(uint64_t x) {
  constexpr uint64_t kOdd = 0x9E3779B97F4A7C15;
  x = (x + 1) * kOdd;
  x = (x ^ (x >> 32U)) * kOdd;
  return x ^ (x >> 32U);
}

/// A finite stand-in for a huge number, an infinity or NaN.
double tamed(double x) {
  constexpr double kBeyondAll = 1000;
  if (std::isnan(x)) return 2 * kBeyondAll;
  return std::copysign(std::min(std::log(std::abs(x)), kBeyondAll), x);
}

template <typename T>
void addToBuckets(std::span<const T> numbers, std::vector<double>& sketch) {
  double* const ordinary = &sketch[kOrdinaryBuckets];
  double* const huge = &sketch[kHugeBuckets];
  for (size_t start = 0; start < numbers.size(); start += kBuckets) {
    const T* const block = &numbers[start];
    const size_t size = std::min(kBuckets, numbers.size() - start);
    const uint64_t signs = scrambled(start);
    for (size_t i = 0; i < size; ++i) {
      const double x =
          block[i] * ((static_cast<double>(static_cast<int>((signs >> i) & 1U)) * 2) - 1);
      if (x < kHugeMagnitude && x > -kHugeMagnitude) {
        ordinary[i] += x;
      } else {
        huge[i] += tamed(x);
      }
    }
  }
}

double relativeDistance(std::span<const double> expected, std::span<const double> actual) {
  double error = 0;
  double length = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    error = std::hypot(error, actual[i] - expected[i]);
    length = std::hypot(length, std::max(std::abs(expected[i]), std::abs(actual[i])));
  }
  return error == 0 ? 0 : error / length;
}

}  // namespace

void addProbe(Value& value, const std::string& name) { value.graph()->addOutput(&value, {name}); }

void cutAt(Value& value, DType dtype, const std::string& name) {
  Value* input = value.graph()->addInput(name);
  input->type = {.dtype = dtype};
  input->declared = std::make_unique<Annotation>(Annotation{.type = input->type});
  value.replaceAllUsesWith(input);
}

void perturbRounding(Model& model) {
  liftConstantNodes(model.graph());
  inferTypes(model);
  std::vector<Value*> values;
  for (Value* input : model.graph().inputs()) {
    if (input->defaultValue() == nullptr) values.push_back(input);
  }
  forEachNode(model.graph(), [&](const Node& node) {
    if (isLayer(node.op()) || isReduction(node.op())) values.push_back(node.output());
  });
  // The sign alternates, so that the steps do not add up.
  double sign = 1;
  for (Value* value : values) {
    if (value == nullptr || !isFloat(value->dtype()) || value->isUnused()) continue;
    const double steps = bitWidth(value->dtype()) > 16 ? 4 : 1;
    sign = -sign;
    Value* factor = model.addConstant(
        Tensor::scalar(value->dtype(), 1 + (sign * steps * epsilonOf(value->dtype()))));
    Node& product = value->graph()->addNode(Op::Mul, {factor, factor});
    value->replaceAllUsesWith(product.output());
    product.setInput(0, value);
  }
  sortTopologically(model.graph());
}

void roundEveryHalf(Model& model) {
  const auto castsToHalf = [](const Node& node) {
    return node.is(Op::Cast) && node.intAttribute("to", 0) == static_cast<int64_t>(DType::Float16);
  };
  if (!anyNode(model.graph(), castsToHalf)) return;
  liftConstantNodes(model.graph());
  inferTypes(model);
  std::vector<Value*> halves;
  forEachNode(model.graph(), [&](const Node& node) {
    for (Value* result : node.outputs()) {
      if (result != nullptr && result->dtype() == DType::Float16) halves.push_back(result);
    }
  });
  // The runtime widens a lone Identity as well, but not two in a row.
  for (Value* half : halves) {
    for (int i = 0; i < 2; ++i) {
      Node& barrier = half->graph()->addNode(Op::Identity, {nullptr});
      barrier.output()->type = half->type;
      half->replaceAllUsesWith(barrier.output());
      barrier.setInput(0, half);
    }
  }
  sortTopologically(model.graph());
}

TensorPtr sketchOf(const TensorPtr& tensor) {
  if (!isNumeric(tensor->dtype())) return Tensor::fromDoubles(DType::Double, {0}, {});
  std::vector<double> sketch(kHugeBuckets + kBuckets);
  uint64_t shape = 0;
  for (const int64_t dim : tensor->dims()) shape = scrambled(shape + static_cast<uint64_t>(dim));
  sketch[kTypeField] = static_cast<double>(tensor->dtype());
  sketch[kSizeField] = static_cast<double>(tensor->elementCount());
  sketch[kShapeField] = static_cast<double>(shape);
  // Nearly all bytes are floats, and widening them first would cost more than the sketch.
  if (tensor->dtype() == DType::Float) {
    addToBuckets(tensor->bytes().value().as<float>(), sketch);
  } else {
    addToBuckets<double>(tensor->toDoubles().value(), sketch);
  }
  return Tensor::fromDoubles(DType::Double, {std::ssize(sketch)}, sketch);
}

std::optional<SketchDistance> distanceBetween(const Tensor& expected, const Tensor& actual) {
  const std::vector<double> a = expected.toDoubles().value();
  const std::vector<double> b = actual.toDoubles().value();
  if (a.empty() || b.empty()) return std::nullopt;
  const auto distanceIn = [&](size_t first) {
    return relativeDistance(std::span(a).subspan(first, kBuckets),
                            std::span(b).subspan(first, kBuckets));
  };
  const bool areAlike = a[kTypeField] == b[kTypeField] && a[kShapeField] == b[kShapeField];
  return SketchDistance{
      areAlike ? std::max(distanceIn(kOrdinaryBuckets), distanceIn(kHugeBuckets)) : HUGE_VAL,
      static_cast<DType>(static_cast<int32_t>(a[kTypeField])), a[kSizeField] == b[kSizeField]};
}

}  // namespace onnxopt::verification
