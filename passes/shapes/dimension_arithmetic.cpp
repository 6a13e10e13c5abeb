#include "passes/shapes/dimension_arithmetic.h"

#include <algorithm>

#include "ir/dim_expr.h"
#include "passes/consumers/consumer_faults.h"

namespace onnxopt {
namespace {

Op extremeOf(const Atom& atom) { return atom.kind == Atom::Kind::Min ? Op::Min : Op::Max; }

bool hasIntegerExtreme(const Builder& builder, const Atom& atom) {
  return builder.has(extremeOf(atom)) && hasKernel(extremeOf(atom), DType::Int64, builder.opset());
}

bool canCompute(const Builder& builder, const Atom& atom) {
  if (atom.kind == Atom::Kind::FloorDiv) {
    return atom.right.isPositive() && builder.has(Op::Div) &&
           (atom.left.isNonNegative() || (builder.has(Op::Mod) && builder.has(Op::Sub)));
  }
  if (atom.kind == Atom::Kind::Broadcast)
    return builder.has(Op::ConstantOfShape) && builder.has(Op::Expand);
  return hasIntegerExtreme(builder, atom) || (builder.has(Op::Less) && builder.has(Op::Where));
}

bool collectSymbols(const Builder& builder, Dim dim, Dims& symbols) {
  const Terms terms = termsOf(dim);
  if (terms.size() > 1 && !builder.has(Op::Add)) return false;
  for (const Term& term : terms) {
    if (term.factors.size() > (term.coefficient == 1 ? 1 : 0) && !builder.has(Op::Mul))
      return false;
    for (Atom* atom : term.factors) {
      if (atom->isSymbol()) {
        symbols.push_back(dimOf(*atom, dim.expr()->table));
      } else if (!canCompute(builder, *atom) || !collectSymbols(builder, atom->left, symbols) ||
                 !collectSymbols(builder, atom->right, symbols)) {
        return false;
      }
    }
  }
  return true;
}

Value* applyAtom(Builder& builder, const Atom& atom, Value* left, Value* right) {
  if (atom.kind == Atom::Kind::FloorDiv) {
    // Div rounds towards zero, and Mod takes the sign of the divisor.
    if (!atom.left.isNonNegative())
      left = builder.create(Op::Sub, {left, builder.create(Op::Mod, {left, right})});
    return builder.create(Op::Div, {left, right});
  }
  if (atom.kind == Atom::Kind::Broadcast) {
    // Inference could not tell that a Where on the two sizes is their broadcast.
    Value* vector = builder.create(Op::ConstantOfShape, {left});
    return builder.create(Op::Shape, {builder.create(Op::Expand, {vector, right})});
  }
  if (hasIntegerExtreme(builder, atom)) return builder.create(extremeOf(atom), {left, right});
  Value* isLess = builder.create(Op::Less, {left, right});
  if (atom.kind == Atom::Kind::Max) std::swap(left, right);
  return builder.create(Op::Where, {isLess, left, right});
}

}  // namespace

std::optional<Dims> symbolsOf(const Builder& builder, Dim dim) {
  Dims symbols;
  if (!dim.isKnown() || !collectSymbols(builder, dim, symbols)) return std::nullopt;
  return symbols;
}

Value* materialize(Builder& builder, Dim dim, SymbolReader readSymbol) {
  const auto valueOf = [&](Atom& atom) {
    if (atom.isSymbol()) return readSymbol(dimOf(atom, dim.expr()->table));
    Value* left = materialize(builder, atom.left, readSymbol);
    return applyAtom(builder, atom, left, materialize(builder, atom.right, readSymbol));
  };
  Value* sum = nullptr;
  for (const Term& term : termsOf(dim)) {
    Value* product =
        term.coefficient != 1 || term.factors.empty() ? builder.list({term.coefficient}) : nullptr;
    for (Atom* atom : term.factors) {
      Value* factor = valueOf(*atom);
      product = product != nullptr ? builder.create(Op::Mul, {product, factor}) : factor;
    }
    sum = sum != nullptr ? builder.create(Op::Add, {sum, product}) : product;
  }
  return sum != nullptr ? sum : builder.list({0});
}

Value* materializeList(Builder& builder, std::span<const Dim> dims, SymbolReader readSymbol) {
  if (const std::optional<Ints> fixed = constantsOf(dims)) return builder.list(*fixed);
  Values parts;
  for (const Dim dim : dims) parts.push_back(materialize(builder, dim, readSymbol));
  return builder.concat(parts, 0);
}

}  // namespace onnxopt
