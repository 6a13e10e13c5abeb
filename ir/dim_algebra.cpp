// What goes beyond polynomials: division, minima and maxima, broadcasting, and proofs of order.

#include <algorithm>
#include <numeric>

#include "ir/dim.h"
#include "ir/dim_expr.h"

namespace onnxopt {
namespace {

using Kind = Atom::Kind;

constexpr int kDeepestAtom = 5;
constexpr int kMostDivisionSteps = 16;

int depthOf(Dim dim) {
  int depth = 0;
  for (const Term& term : termsOf(dim)) {
    for (const Atom* factor : term.factors) depth = std::max(depth, factor->depth);
  }
  return depth;
}

/// An order that is the same on every run, so that min(a, b) and min(b, a) are one atom.
bool precedes(Dim a, Dim b) {
  const auto termPrecedes = [](const Term& x, const Term& y) {
    if (x.factors == y.factors) return x.coefficient < y.coefficient;
    return std::ranges::lexicographical_compare(y.factors, x.factors, {}, &Atom::id, &Atom::id);
  };
  return std::ranges::lexicographical_compare(termsOf(a), termsOf(b), termPrecedes);
}

Dim makeAtom(Kind kind, Dim left, Dim right, Interval bounds) {
  if (bounds.low == bounds.high) return bounds.low;
  const int depth = 1 + std::max(depthOf(left), depthOf(right));
  DimTable::Storage* table = tableOf(left, right);
  if (depth > kDeepestAtom || table == nullptr) return {};
  if (kind != Kind::FloorDiv && precedes(right, left)) std::swap(left, right);
  Atom*& atom = table->atomsByOperands[{kind, left, right}];
  if (atom == nullptr)
    atom = &table->addAtom({.kind = kind, .left = left, .right = right, .depth = depth});
  // More may be known about the symbols by now.
  atom->bounds = bounds;
  return atom->replacement.isKnown() ? simplified(*atom, table) : dimOf(*atom, table);
}

const Atom* atomIf(Dim dim, Kind kind) {
  const Atom* atom = loneAtomOf(dim);
  return atom != nullptr && atom->kind == kind && dim.offset() == 0 ? atom : nullptr;
}

/// Tries the bounds, then each operand of one minimum or maximum in that atom's place.
bool provablyNonNegative(Dim dim, int effort) {
  if (dim.isNonNegative()) return true;
  if (effort == 0 || dim.isConstant()) return false;
  for (const Term& term : dim.expr()->terms) {
    const Atom& atom = *term.factors[0];
    if (term.factors.size() != 1 || atom.isSymbol() || atom.kind == Kind::Broadcast) continue;
    const Dim rest = dim - sumOf({term}, dim.expr()->table);
    const auto holdsWith = [&](Dim operand) {
      return provablyNonNegative(rest + (operand * term.coefficient), effort - 1);
    };
    if (atom.kind == Kind::FloorDiv) {
      return term.coefficient < 0 && atom.left.isNonNegative() && holdsWith(atom.left);
    }
    const bool eitherSuffices = (atom.kind == Kind::Max) == (term.coefficient > 0);
    return eitherSuffices ? holdsWith(atom.left) || holdsWith(atom.right)
                          : holdsWith(atom.left) && holdsWith(atom.right);
  }
  return false;
}

std::optional<Term> divideTerm(Term dividend, const Term& divisor) {
  if (dividend.coefficient == Interval::kMinusInfinity) return std::nullopt;
  if (dividend.coefficient % divisor.coefficient != 0) return std::nullopt;
  dividend.coefficient /= divisor.coefficient;
  for (const Atom* factor : divisor.factors) {
    const auto found = std::ranges::find(dividend.factors, factor);
    if (found == dividend.factors.end()) return std::nullopt;
    dividend.factors.erase(found);
  }
  return dividend;
}

int64_t floorOf(int64_t a, int64_t positive) { return (a / positive) - (a % positive < 0 ? 1 : 0); }

int64_t divideBound(int64_t bound, int64_t positive) {
  const bool infinite = bound == Interval::kInfinity || bound == Interval::kMinusInfinity;
  return infinite ? bound : floorOf(bound, positive);
}

Dim floorDivByConstant(Dim a, int64_t divisor) {
  // (divisor * whole + rest) / divisor = whole + rest / divisor
  Terms whole{{.coefficient = floorOf(a.offset(), divisor)}};
  Terms rest;
  int64_t common = divisor;
  for (Term term : termsOf({a.expr(), 0})) {
    if (term.coefficient == Interval::kMinusInfinity) return {};
    const bool divides = term.coefficient % divisor == 0;
    common = std::gcd(common, term.coefficient);
    if (divides) term.coefficient /= divisor;
    (divides ? whole : rest).push_back(std::move(term));
  }
  DimTable::Storage* table = tableOf(a, a);
  const Dim quotient = sumOf(std::move(whole), table);
  if (rest.empty()) return quotient;
  const int64_t remainder = (a.offset() % divisor) + (a.offset() % divisor < 0 ? divisor : 0);
  for (Term& term : rest) term.coefficient /= common;
  const Dim dividend = sumOf(std::move(rest), table) + (remainder / common);
  divisor /= common;

  // (x / m + c) / n = (x + c * m) / (m * n), which keeps a stack of strided layers flat.
  const Atom* inner = loneAtomOf(dividend);
  if (inner != nullptr && inner->kind == Kind::FloorDiv && inner->right.isConstant()) {
    return quotient +
           floorDiv(inner->left + (inner->right * dividend.offset()), inner->right * divisor);
  }
  return quotient + makeAtom(Kind::FloorDiv, dividend, divisor,
                             {divideBound(dividend.lowerBound(), divisor),
                              divideBound(dividend.upperBound(), divisor)});
}

/// `a / b` for two products, where each factor of `b` is one of `a` or an operand of a broadcast
/// there. Such an operand is 1 or the broadcast itself, so it divides exactly. Else unknown.
Dim divideBroadcasts(Dim a, Dim b) {
  if (!isOneProduct(a) || !isOneProduct(b) || !b.isPositive()) return {};
  Dim quotient = exactDiv(a, b.expr()->terms[0].coefficient);
  Dim ratios = 1;
  for (const Dim divisor : factorsOf(b)) {
    if (!isOneProduct(quotient)) return {};
    const Dims factors = factorsOf(quotient);
    auto found = std::ranges::find(factors, divisor);
    if (found == factors.end()) {
      found = std::ranges::find_if(factors, [&](Dim each) { return isBroadcastOf(each, divisor); });
      if (found == factors.end()) return {};
      ratios = ratios * makeAtom(Kind::FloorDiv, *found, divisor,
                                 {found->isPositive() ? 1 : 0, found->upperBound()});
    }
    quotient = exactDiv(quotient, *found);
  }
  return quotient * ratios;
}

/// Whether the graph has shown that `part` is 1 or `whole`.
bool isKnownToFit(Dim whole, Dim part) {
  const DimTable::Storage* table = tableOf(whole, part);
  if (table == nullptr || table->replacementCount == 0) return false;
  const auto found =
      table->atomsByOperands.find(precedes(part, whole) ? std::tuple(Kind::Broadcast, part, whole)
                                                        : std::tuple(Kind::Broadcast, whole, part));
  return found != table->atomsByOperands.end() && found->second->replacement == whole;
}

/// Whether broadcasting `part` against `whole` can only give `whole`, or fail.
bool absorbs(Dim whole, Dim part) {
  if (whole == part || part == 1 || whole == 0 || whole.lowerBound() > 1) return true;
  if (const Atom* both = atomIf(part, Kind::Broadcast))
    return absorbs(whole, both->left) && absorbs(whole, both->right);
  if (isKnownToFit(whole, part)) return true;
  // x * n fits x only if n is 1, if x is 1, or if both are 0. A factor of x rules out the second.
  if (const Dim times = whole.isConstant() ? Dim() : exactDiv(part, whole);
      times.isNonNegative() && !times.isConstant() && isOneProduct(whole) &&
      exactDiv(whole, times).isKnown()) {
    return true;
  }
  if (const Atom* both = atomIf(whole, Kind::Broadcast))
    return absorbs(both->left, part) || absorbs(both->right, part);
  // The first or the last element of an axis is missing only if the whole axis is empty.
  if (!part.isConstant() && (part == min(whole, 1) || part == max(whole - max(whole - 1, 0), 0)))
    return true;
  // A table cut to the sequence's length is either that long, or too short to broadcast.
  const Atom* cut = atomIf(part, Kind::Min);
  return cut != nullptr && ((cut->left == whole && cut->right.isPositive()) ||
                            (cut->right == whole && cut->left.isPositive()));
}

/// Whether `b` is 0 on every run on which `factor`, a lone atom, is. A broadcast is 0 if, and only
/// if, one of its operands is.
bool factorZeroImpliesZero(Dim factor, Dim b) {
  if (exactDiv(b, factor).isKnown()) return true;
  if (const Atom* both = atomIf(factor, Kind::Broadcast))
    return zeroImpliesZero(both->left, b) && zeroImpliesZero(both->right, b);
  const Terms terms = b.isKnown() ? termsOf(b) : Terms();
  return terms.size() == 1 && std::ranges::any_of(terms[0].factors, [&](const Atom* other) {
           return other->kind == Kind::Broadcast && (factorZeroImpliesZero(factor, other->left) ||
                                                     factorZeroImpliesZero(factor, other->right));
         });
}

}  // namespace

Dims broadcastOperandsOf(Dim dim) {
  const Atom* both = atomIf(dim, Kind::Broadcast);
  if (both == nullptr) return {dim};
  Dims operands = broadcastOperandsOf(both->left);
  for (const Dim operand : broadcastOperandsOf(both->right)) operands.push_back(operand);
  return operands;
}

Dims factorsOf(Dim dim) {
  Dims factors;
  for (Atom* atom : dim.expr()->terms[0].factors)
    factors.push_back(dimOf(*atom, dim.expr()->table));
  return factors;
}

bool isOneProduct(Dim dim) {
  return dim.isKnown() && !dim.isConstant() && dim.offset() == 0 && dim.expr()->terms.size() == 1;
}

bool isBroadcastOf(Dim whole, Dim part) {
  const Dims operands = broadcastOperandsOf(whole);
  return std::ranges::all_of(broadcastOperandsOf(part),
                             [&](Dim each) { return std::ranges::count(operands, each) > 0; });
}

bool provablyLessEqual(Dim a, Dim b) {
  if (!a.isKnown() || !b.isKnown()) return false;
  if (a.expr() == b.expr()) return a.offset() <= b.offset();
  constexpr int kEffort = 3;
  return provablyNonNegative(b - a, kEffort);
}

Dim min(Dim a, Dim b) {
  if (!a.isKnown() || !b.isKnown()) return {};
  if (provablyLessEqual(a, b)) return a;
  if (provablyLessEqual(b, a)) return b;
  return makeAtom(
      Kind::Min, a, b,
      {std::min(a.lowerBound(), b.lowerBound()), std::min(a.upperBound(), b.upperBound())});
}

Dim max(Dim a, Dim b) {
  if (!a.isKnown() || !b.isKnown()) return {};
  if (provablyLessEqual(b, a)) return a;
  if (provablyLessEqual(a, b)) return b;
  return makeAtom(
      Kind::Max, a, b,
      {std::max(a.lowerBound(), b.lowerBound()), std::max(a.upperBound(), b.upperBound())});
}

Dim exactDiv(Dim a, Dim b) {
  if (!a.isKnown() || !b.isKnown() || b == 0) return {};
  if (b == 1) return a;
  if (a == b) return 1;
  const Term leading = termsOf(b)[0];
  DimTable::Storage* table = tableOf(a, b);
  Dim quotient = 0;
  for (int step = 0; step < kMostDivisionSteps && a.isKnown(); ++step) {
    if (a == 0) return quotient;
    const std::optional<Term> term = divideTerm(termsOf(a)[0], leading);
    if (!term) break;
    const Dim part = sumOf({*term}, table);
    quotient = quotient + part;
    const Dim taken = part * b;
    a = a == taken ? 0 : a - taken;
  }
  return {};
}

Dim floorDiv(Dim a, Dim b) {
  if (!a.isKnown() || !b.isNonNegative() || b == 0) return {};
  if (b.isConstant()) return floorDivByConstant(a, b.offset());
  if (const Dim quotient = exactDiv(a, b); quotient.isKnown()) return quotient;
  if (const Dim quotient = divideBroadcasts(a, b); quotient.isKnown()) return quotient;
  // Cancel what a divisor such as 8*batch shares with the dividend.
  const Terms divisor = termsOf(b);
  if (divisor.size() == 1 && divisor[0].coefficient > 1) {
    const Dim reduced = exactDiv(a, exactDiv(b, divisor[0].coefficient));
    if (reduced.isKnown()) return floorDivByConstant(reduced, divisor[0].coefficient);
  }
  return makeAtom(Kind::FloorDiv, a, b,
                  {std::min<int64_t>(a.lowerBound(), 0), std::max<int64_t>(a.upperBound(), 0)});
}

Dim broadcast(Dim a, Dim b) {
  if (a == b) return a;
  if (a.isConstant() && a != 1) return a;
  if (b.isConstant() && b != 1) return b;
  if (!a.isKnown() || !b.isKnown()) return {};
  if (absorbs(a, b)) return a;
  if (absorbs(b, a)) return b;
  // A multiple of a size is 1 only if that size is 1 too.
  if (isOneProduct(a) && isOneProduct(b)) {
    if (exactDiv(a, b).isNonNegative()) return a;
    if (exactDiv(b, a).isNonNegative()) return b;
  }
  // One order for the operands makes the result the same, however they were grouped.
  Dims operands = broadcastOperandsOf(a);
  for (const Dim operand : broadcastOperandsOf(b)) operands.push_back(operand);
  std::ranges::sort(operands, [](Dim x, Dim y) { return precedes(y, x); });
  Dim result = 1;
  for (const Dim operand : operands) {
    if (absorbs(result, operand)) continue;
    const Interval bounds{std::max<int64_t>(std::min(result.lowerBound(), operand.lowerBound()), 0),
                          std::max(result.upperBound(), operand.upperBound())};
    result =
        absorbs(operand, result) ? operand : makeAtom(Kind::Broadcast, result, operand, bounds);
    if (!result.isKnown()) break;
  }
  return result;
}

bool zeroImpliesZero(Dim a, Dim b) {
  if (a == b || b == 0 || a.isPositive()) return true;
  if (!a.isKnown() || a == 0) return false;
  const Terms terms = termsOf(a);
  if (terms.size() > 1) return exactDiv(b, a).isKnown();
  return std::ranges::all_of(terms[0].factors, [&](Atom* factor) {
    return factor->bounds.low > 0 || factorZeroImpliesZero(dimOf(*factor, tableOf(a, a)), b);
  });
}

}  // namespace onnxopt
