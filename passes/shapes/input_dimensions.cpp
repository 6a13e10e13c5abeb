#include "passes/shapes/input_dimensions.h"

#include <algorithm>

#include "ir/ops/operands.h"
#include "passes/shapes/dimension_arithmetic.h"

namespace onnxopt {

InputDimensions::InputDimensions(const Model& model) : graph_(&model.graph()) {
  for (Value* input : model.graph().inputs()) {
    if (input->shape() == nullptr || !input->type.isTensor()) continue;
    for (int64_t axis = 0; axis < std::ssize(*input->shape()); ++axis) {
      const Dim dim = dimensionOf(input, axis);
      if (dim.isSymbol()) firstOccurrences_.try_emplace(dim, Run{input, axis, axis + 1});
    }
  }
}

void InputDimensions::add(Value& value, size_t axis) {
  const auto position = static_cast<int64_t>(axis);
  const Dim dim = dimensionOf(&value, position);
  if (!dim.isConstant()) firstOccurrences_.try_emplace(dim, Run{&value, position, position + 1});
}

std::optional<InputDimensions::Run> InputDimensions::longestRun(std::span<const Dim> dims) const {
  const auto found = dims.empty() ? firstOccurrences_.end() : firstOccurrences_.find(dims[0]);
  if (found == firstOccurrences_.end()) return std::nullopt;
  Run run = found->second;
  const auto available = std::span(*run.input->shape()).subspan(run.begin);
  run.end = run.begin + (std::ranges::mismatch(dims, available).in1 - dims.begin());
  return run;
}

bool InputDimensions::covers(std::span<const Dim> dims) const {
  const auto isGiven = [&](Dim symbol) { return firstOccurrences_.contains(symbol); };
  return std::ranges::all_of(dims, [&](Dim dim) {
    if (isGiven(dim)) return true;
    const std::optional<Dims> symbols = symbolsOf(Builder(*graph_), dim);
    return symbols && std::ranges::all_of(*symbols, isGiven);
  });
}

Value* InputDimensions::build(Builder& builder, std::span<const Dim> dims) const {
  if (const auto values = constantsOf(dims)) return builder.list(*values);
  const auto read = [&](Dim symbol) { return build(builder, {&symbol, 1}); };
  Values parts;
  while (!dims.empty()) {
    size_t length = 1;
    if (const auto run = longestRun(dims)) {
      length = run->end - run->begin;
      parts.push_back(builder.dimensions(run->input, run->begin, run->end));
    } else if (dims[0].isConstant()) {
      length = std::ranges::find_if_not(dims, &Dim::isConstant) - dims.begin();
      parts.push_back(builder.list(*constantsOf(dims.first(length))));
    } else {
      parts.push_back(materialize(builder, dims[0], read));
    }
    dims = dims.subspan(length);
  }
  return builder.concat(parts, 0);
}

}  // namespace onnxopt
