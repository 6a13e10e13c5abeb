#include "passes/precision/product_builder.h"

#include <algorithm>

#include "ir/ops/operands.h"
#include "passes/precision/exact_values.h"

namespace onnxopt::precision {
namespace {

/// Whether `value` is a Float vector with an element for each feature of `x`.
bool isGainOf(const Value* value, const Value& x) {
  const Tensor* tensor = value != nullptr ? value->constant().get() : nullptr;
  return tensor != nullptr && !tensor->isMissing() && tensor->dtype() == DType::Float &&
         tensor->rank() == 1 && dimensionOf(&x, -1) == tensor->elementCount();
}

/// The operands of the producer of `x` to which `x` is proportional, feature by feature.
std::vector<size_t> gainOperandsOf(const Value& x) {
  const Node* node = x.producer();
  if (node == nullptr || node->output() != &x) return {};
  if (node->is(Op::Mul)) {
    for (const size_t index : {0, 1}) {
      if (isGainOf(node->input(index), x)) return {index};
    }
  }
  const bool normalizes = node->is(Op::LayerNormalization) || node->is(Op::RMSNormalization);
  if (!normalizes || node->outputCount() > 1 || !isGainOf(node->input(1), x)) return {};
  if (node->input(2) == nullptr) return {1};
  return isGainOf(node->input(2), x) ? std::vector<size_t>{1, 2} : std::vector<size_t>();
}

/// The input of the Reshape that gives `x`, if that keeps the features and has no other reader.
Value* unflattenedFeaturesOf(const Value& x) {
  const Node* reshape = x.producerIf(Op::Reshape);
  if (reshape == nullptr || !dimensionOf(&x, -1).isConstant()) return nullptr;
  Value* source = reshape->input(0);
  const bool keepsFeatures = dimensionOf(source, -1) == dimensionOf(&x, -1);
  return keepsFeatures && source->soleUser() == reshape ? source : nullptr;
}

}  // namespace

bool absorbsFactors(const Value& x) {
  const auto multiplies = [](const Use& use) {
    return use.index() == 0 && isProduct(use.user().op()) && isWeightedLayer(use.user());
  };
  const Value* source = unflattenedFeaturesOf(x);
  return std::ranges::all_of(x.uses(), multiplies) &&
         !gainOperandsOf(source != nullptr ? *source : x).empty();
}

void replaceResult(const Node& node, Value* result) {
  result->name = node.output()->name;
  node.output()->replaceAllUsesWith(result);
}

Value* ProductBuilder::transformedInput(const Node& original, Value* x,
                                        const FeatureTransform& transform) {
  const bool transposes = original.intAttribute("transA", 0) != 0;
  Value*& input = inputs_[{&graph(), x, transposes, transform.block, transform.factors.data()}];
  if (input != nullptr) return input;
  x = converted(x, DType::Float);
  if (transposes) x = transpose(x, {1, 0});
  if (!transform.factors.empty()) x = divided(x, transform.factors);
  return input = rotated(x, transform, /*back=*/false);
}

Value* ProductBuilder::restoredRows(Value* rows, const FeatureTransform& transform) {
  rows = rotated(rows, transform, /*back=*/true);
  if (transform.factors.empty()) return rows;
  return create(Op::Mul, {rows, quotientOf(nullptr, transform.factors)});
}

Value* ProductBuilder::withScaleAndBias(const Node& original, Value* y) {
  y = converted(scaled(y, original.floatAttribute("alpha", 1)), original.input(1)->dtype());
  const float beta = original.floatAttribute("beta", 1);
  if (original.input(2) == nullptr || beta == 0) return y;
  return create(Op::Add, {y, scaled(original.input(2), beta)});
}

Value* ProductBuilder::divided(Value* x, std::span<const float> factors) {
  if (x->isUnused() || x->graph() != &graph() || !absorbsFactors(*x))
    return create(Op::Mul, {x, quotientOf(nullptr, factors)});
  Value* source = unflattenedFeaturesOf(*x);
  const Value& gained = source != nullptr ? *source : *x;
  Values operands = gained.producer()->inputs();
  for (const size_t index : gainOperandsOf(gained))
    operands[index] = quotientOf(operands[index], factors);
  Value* result = createLike(*gained.producer(), operands).output();
  if (source == nullptr) return result;
  return createLike(*x->producer(), {result, x->producer()->input(1)}).output();
}

/// Null `gains` are ones.
Value* ProductBuilder::quotientOf(const Value* gains, std::span<const float> factors) {
  std::vector<double> numbers = gains != nullptr ? gains->constant()->toDoubles().value()
                                                 : std::vector<double>(factors.size(), 1);
  std::ranges::transform(numbers, factors, numbers.begin(), std::divides());
  return constant(Tensor::fromDoubles(DType::Float, {std::ssize(numbers)}, numbers));
}

Value* ProductBuilder::rotated(Value* x, const FeatureTransform& transform, bool back) {
  const int64_t features = transform.features;
  const int64_t block = transform.block;
  if (block == 1) return x;
  Value*& matrix = rotations_[{block, back}];
  if (matrix == nullptr) {
    std::vector<double> entries;
    for (int64_t i = 0; i < block; ++i) {
      for (int64_t j = 0; j < block; ++j)
        entries.push_back((back ? hadamardEntry(j, i) : hadamardEntry(i, j)) /
                          static_cast<double>(block));
    }
    matrix = model().addConstant(Tensor::fromDoubles(DType::Float, {block, block}, entries),
                                 back ? "inverse_hadamard" : "hadamard");
  }

  // A 0 in a target copies its dimension. Both forms count on that, so empty tensors pass too.
  Value* blocked = nullptr;
  Value* whole = nullptr;
  if (x->rank().value_or(0) > 0) {
    Ints target(*x->rank(), 0);
    target.back() = features;
    whole = list(target);
    target.back() /= block;
    target.push_back(block);
    blocked = list(target);
  } else {
    whole = create(Op::Shape, {x});
    Value* leading = slice(whole, {0}, {-1}, {0});
    blocked = concat({leading, list({features / block, block})}, 0);
  }
  Value* rotated = create(Op::MatMul, {create(Op::Reshape, {x, blocked}), matrix});
  return create(Op::Reshape, {rotated, whole});
}

Value* ProductBuilder::scaled(Value* x, float factor) {
  return factor == 1 ? x : create(Op::Mul, {x, scalar(x->dtype(), factor)});
}

}  // namespace onnxopt::precision
