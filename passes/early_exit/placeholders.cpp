#include "passes/early_exit/placeholders.h"

#include <algorithm>
#include <functional>

#include "ir/dim_expr.h"

namespace onnxopt::early_exit {
namespace {

Dim dimOf(Atom* atom, Dim within) {
  return sumOf({Term{.coefficient = 1, .factors = {atom}}}, within.expr()->table);
}

/// Returns false if `dim` divides by something that might be 0.
bool collectSymbols(Dim dim, Dims& symbols) {
  for (const Term& term : termsOf(dim)) {
    for (Atom* atom : term.factors) {
      if (atom->isSymbol()) {
        symbols.push_back(dimOf(atom, dim));
      } else if ((atom->kind == Atom::Kind::FloorDiv && !atom->right.isPositive()) ||
                 !collectSymbols(atom->left, symbols) || !collectSymbols(atom->right, symbols)) {
        return false;
      }
    }
  }
  return true;
}

/// Spells a Dim out in operators on one-element tensors.
class Arithmetic {
 public:
  Arithmetic(Builder& builder, std::function<Value*(Dim)> readSymbol)
      : builder_(builder), readSymbol_(std::move(readSymbol)) {}

  Value* build(Dim dim) {
    Value* sum = nullptr;
    for (const Term& term : termsOf(dim)) {
      Value* product = term.coefficient != 1 || term.factors.empty()
                           ? builder_.list({term.coefficient})
                           : nullptr;
      for (Atom* atom : term.factors) {
        Value* factor = atom->isSymbol() ? readSymbol_(dimOf(atom, dim)) : build(*atom);
        product = product != nullptr ? builder_.create(op::Mul, {product, factor}) : factor;
      }
      sum = sum != nullptr ? builder_.create(op::Add, {sum, product}) : product;
    }
    return sum != nullptr ? sum : builder_.list({0});
  }

 private:
  Value* build(const Atom& atom) {
    Value* left = build(atom.left);
    Value* right = build(atom.right);
    if (atom.kind == Atom::Kind::FloorDiv) {
      // Div rounds towards zero, and Mod takes the sign of the divisor.
      if (!atom.left.isNonNegative()) {
        left = builder_.create(op::Sub, {left, builder_.create(op::Mod, {left, right})});
      }
      return builder_.create(op::Div, {left, right});
    }
    if (atom.kind == Atom::Kind::Broadcast) {
      Value* stretches = builder_.create(op::Equal, {left, builder_.list({1})});
      return builder_.create(op::Where, {stretches, right, left});
    }
    // Min and Max take integers only from opset 12.
    const Op prefers = atom.kind == Atom::Kind::Min ? op::Less : op::Greater;
    return builder_.create(op::Where, {builder_.create(prefers, {left, right}), left, right});
  }

  Builder& builder_;
  std::function<Value*(Dim)> readSymbol_;
};

}  // namespace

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
  Dims symbols;
  const bool decomposes = flow_.producerOf(own.value) && collectSymbols(dim, symbols) &&
                          std::ranges::all_of(symbols, comesFirst);
  return decomposes ? symbols : Dims{dim};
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

bool Placeholders::followFromInputs(std::span<const Dim> dims) const {
  const auto isGiven = [&](Dim symbol) {
    const auto found = origins_.find(symbol);
    return found != origins_.end() && found->second.isGiven;
  };
  return std::ranges::all_of(dims, [&](Dim dim) {
    Dims symbols;
    return dim.isKnown() && collectSymbols(dim, symbols) && std::ranges::all_of(symbols, isGiven);
  });
}

Value* Placeholders::list(Builder& builder, std::span<const Dim> dims) const {
  if (const std::optional<Ints> fixed = constantsOf(dims)) return builder.list(*fixed);
  Arithmetic arithmetic(builder, [&](Dim symbol) { return read(builder, symbol); });
  Values parts;
  for (const Dim dim : dims) parts.push_back(arithmetic.build(dim));
  return builder.concat(parts, 0);
}

Value* Placeholders::build(Builder& builder, const Value& value, bool exact) const {
  Arithmetic arithmetic(builder, [&](Dim symbol) { return read(builder, symbol); });
  Dims shape = value.type.shape.value_or(Dims());
  if (!exact) std::ranges::replace_if(shape, [&](Dim d) { return !prerequisitesOf(d).empty(); }, 1);
  const std::optional<Ints> fixed = constantsOf(shape);
  Values parts;
  for (const Dim dim : fixed ? Dims() : shape) {
    parts.push_back(ingredientsOf(dim) == Dims{dim} ? read(builder, dim) : arithmetic.build(dim));
  }
  return builder.create(op::ConstantOfShape,
                        {fixed ? builder.list(*fixed) : builder.concat(parts, 0)},
                        {{"value", Tensor::scalar(value.dtype(), 0)->reshaped({1})}});
}

}  // namespace onnxopt::early_exit
