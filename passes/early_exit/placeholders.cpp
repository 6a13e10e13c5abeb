#include "passes/early_exit/placeholders.h"

#include <algorithm>

#include "passes/shapes/dimension_arithmetic.h"

namespace onnxopt::early_exit {

Placeholders::Placeholders(const DataFlow& flow) : flow_(flow) {
  for (Value* input : flow.graph().inputs()) noteOrigins(input);
  for (Step step = 0; step < flow.size(); ++step) {
    for (Value* value : flow.reads(step)) {
      if (!flow.producerOf(value)) noteOrigins(value);
    }
  }
  for (Step step = 0; step < flow.size(); ++step) {
    for (Value* output : flow.node(step).outputs()) noteOrigins(output);
  }
}

void Placeholders::noteOrigins(Value* value) {
  if (value == nullptr || value->shape() == nullptr) return;
  for (int64_t axis = 0; axis < std::ssize(*value->shape()); ++axis) {
    const Dim dim = (*value->shape())[axis];
    if (dim.isConstant()) continue;
    origins_.try_emplace(dim, Origin{value, axis, origins_.size(), !flow_.producerOf(value)});
  }
}

bool Placeholders::canStandFor(const Value& value) const {
  if (value.dtype() == DType::BFloat16) return flow_.graph().model().opset() >= 20;
  return isFloat(value.dtype()) || isInteger(value.dtype()) || value.dtype() == DType::Bool;
}

Dims Placeholders::ingredientsOf(Dim dim) const {
  if (dim.isConstant()) return {};
  const Origin& own = origins_.at(dim);
  const auto comesFirst = [&](Dim symbol) {
    const auto found = origins_.find(symbol);
    return found != origins_.end() && found->second.order <= own.order;
  };
  const auto symbols =
      flow_.producerOf(own.value) ? symbolsOf(Builder(flow_.graph()), dim) : std::nullopt;
  return symbols && std::ranges::all_of(*symbols, comesFirst) ? *symbols : Dims{dim};
}

std::vector<Step> Placeholders::prerequisitesOf(Dim dim) const {
  std::vector<Step> steps;
  for (const Dim ingredient : ingredientsOf(dim)) {
    if (const auto step = flow_.producerOf(origins_.at(ingredient).value)) steps.push_back(*step);
  }
  return steps;
}

Value* Placeholders::read(Builder& builder, Dim dim) const {
  const Origin& origin = origins_.at(dim);
  return builder.dimensions(origin.value, origin.axis, origin.axis + 1);
}

Value* Placeholders::compute(Builder& builder, Dim dim) const {
  return materialize(builder, dim, [&](Dim symbol) { return read(builder, symbol); });
}

bool Placeholders::followFromInputs(std::span<const Dim> dims) const {
  const auto isGiven = [&](Dim symbol) {
    const auto found = origins_.find(symbol);
    return found != origins_.end() && found->second.isGiven;
  };
  return std::ranges::all_of(dims, [&](Dim dim) {
    const std::optional<Dims> symbols = symbolsOf(Builder(flow_.graph()), dim);
    return symbols && std::ranges::all_of(*symbols, isGiven);
  });
}

Value* Placeholders::list(Builder& builder, std::span<const Dim> dims) const {
  return materializeList(builder, dims, [&](Dim symbol) { return read(builder, symbol); });
}

Value* Placeholders::build(Builder& builder, const Value& value, bool exact) const {
  Dims shape = value.type.shape.value_or(Dims());
  if (!exact) std::ranges::replace_if(shape, [&](Dim d) { return !prerequisitesOf(d).empty(); }, 1);
  const std::optional<Ints> fixed = constantsOf(shape);
  Values parts;
  for (const Dim dim : fixed ? Dims() : shape) {
    parts.push_back(ingredientsOf(dim) == Dims{dim} ? read(builder, dim) : compute(builder, dim));
  }
  return builder.create(Op::ConstantOfShape,
                        {fixed ? builder.list(*fixed) : builder.concat(parts, 0)},
                        {{"value", Tensor::scalar(value.dtype(), 0)->reshaped({1})}});
}

}  // namespace onnxopt::early_exit
