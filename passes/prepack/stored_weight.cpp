#include "passes/prepack/stored_weight.h"

#include <algorithm>

#include "ir/ops/operands.h"
#include "ir/tensor/movement.h"
#include "passes/eval/evaluator.h"
#include "passes/framework/rewriter.h"

namespace onnxopt::prepack {
namespace {

constexpr size_t kMostConversions = 3;

/// The scale and the zero point, as far as the node has them.
Values parametersOf(const Node& conversion) {
  Values parameters;
  for (const size_t index : {1, 2}) {
    if (conversion.input(index) != nullptr) parameters.push_back(conversion.input(index));
  }
  return parameters;
}

bool isConversion(const Node& node) {
  if (!node.is(Op::Cast) && !node.is(Op::QuantizeLinear) && !node.is(Op::DequantizeLinear)) {
    return false;
  }
  return std::ranges::all_of(parametersOf(node),
                             [](const Value* value) { return value->constant() != nullptr; });
}

/// Its parameters have the weight's rank, with an element for each block.
bool isBlocked(const Node& conversion) { return conversion.intAttribute("block_size", 0) != 0; }

bool isUniform(const Node& conversion) {
  return !isBlocked(conversion) && (conversion.is(Op::Cast) || conversion.input(1)->rank() == 0);
}

std::optional<size_t> quantizedAxis(const Node& conversion, size_t rank) {
  return normalizeAxis(givenAxis(conversion), rank);
}

bool canTranspose(const Node& conversion, size_t rank) {
  if (isUniform(conversion)) return true;
  const size_t parameterRank = isBlocked(conversion) ? rank : 1;
  return quantizedAxis(conversion, rank) &&
         std::ranges::all_of(parametersOf(conversion), [&](const Value* parameter) {
           return parameter->rank() == parameterRank && bitWidth(parameter->dtype()) != 0;
         });
}

/// `conversion` as it applies to `input`, which is its own input transposed.
Value* convertTransposed(const Node& conversion, Value* input, const Ints& permutation,
                         Rewriter& rewriter) {
  Values inputs = conversion.inputs();
  inputs[0] = input;
  Attributes overrides;
  // Before opset 13 there is no axis, and a scale of rank 1 has one element.
  if (!isUniform(conversion) && rewriter.opset() >= 13) {
    const auto axis = static_cast<int64_t>(*quantizedAxis(conversion, permutation.size()));
    overrides.push_back({"axis", std::ranges::find(permutation, axis) - permutation.begin()});
  }
  for (size_t i = 1; isBlocked(conversion) && i < inputs.size(); ++i) {
    if (inputs[i] == nullptr) continue;
    inputs[i] = rewriter.constant(onnxopt::transposed(inputs[i]->constant(), permutation));
  }
  return rewriter.createLike(conversion, inputs, std::move(overrides)).output();
}

}  // namespace

std::optional<StoredWeight> StoredWeight::behind(Value* value) {
  StoredWeight weight;
  while (value != nullptr && value->constant() == nullptr) {
    const Node* producer = value->producer();
    if (producer == nullptr || weight.conversions_.size() == kMostConversions ||
        !isConversion(*producer) || !producer->input(0)->hasOneUse()) {
      return std::nullopt;
    }
    weight.conversions_.insert(weight.conversions_.begin(), producer);
    value = producer->input(0);
  }
  weight.constant_ = value;
  return value != nullptr ? std::optional(std::move(weight)) : std::nullopt;
}

bool StoredWeight::lacksData() const {
  return tensor()->isMissing() || std::ranges::any_of(conversions_, [](const Node* conversion) {
           return isBlocked(*conversion) &&
                  std::ranges::any_of(parametersOf(*conversion), [](const Value* parameter) {
                    return parameter->constant()->isMissing();
                  });
         });
}

bool StoredWeight::isConvertedUniformly() const {
  return std::ranges::all_of(conversions_, [](const Node* node) { return isUniform(*node); });
}

Value* StoredWeight::transposed(const Ints& permutation, Rewriter& rewriter) const {
  const auto follows = [&](const Node* node) { return canTranspose(*node, permutation.size()); };
  if (lacksData() || !std::ranges::all_of(conversions_, follows) || !affordsNewScales(rewriter)) {
    return nullptr;
  }
  TensorPtr elements = onnxopt::transposed(tensor(), permutation, rewriter.evaluator().threads());
  if (elements == nullptr) return nullptr;
  Value* value = store(std::move(elements), rewriter);
  for (const Node* conversion : conversions_) {
    value = convertTransposed(*conversion, value, permutation, rewriter);
  }
  return value;
}

Value* StoredWeight::withElements(TensorPtr elements, Rewriter& rewriter) const {
  Value* value = store(std::move(elements), rewriter);
  for (const Node* conversion : conversions_) {
    Values inputs = conversion->inputs();
    inputs[0] = value;
    value = rewriter.createLike(*conversion, inputs).output();
  }
  return value;
}

bool StoredWeight::affordsNewScales(const Rewriter& rewriter) const {
  uint64_t added = 0;
  for (const Node* conversion : conversions_) {
    if (!isBlocked(*conversion)) continue;
    for (const Value* parameter : parametersOf(*conversion)) {
      if (!parameter->hasOneUse()) added += parameter->constant()->byteSize();
    }
  }
  return added <= rewriter.foldLimit();
}

Value* StoredWeight::store(TensorPtr elements, Rewriter& rewriter) const {
  rewriter.count("bytes_packed", static_cast<double>(elements->byteSize()));
  rewriter.count("bytes_released", static_cast<double>(tensor()->byteSize()));
  Value* constant = rewriter.constant(std::move(elements));
  constant->name = constant_->name;
  return constant;
}

}  // namespace onnxopt::prepack
