// Dim as a polynomial: interning, the ring operations, bounds and printing.

#include "ir/dim.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "ir/dim_expr.h"

namespace onnxopt {

const DimExpr kUnknownExpr{};

namespace {

// Together with the limit on the depth of atoms, these keep every operation O(1).
constexpr size_t kMostTerms = 12;
constexpr size_t kMostFactors = 6;

/// A graded lexicographic order. Long division needs one that multiplication preserves.
bool leads(const Term& a, const Term& b) {
  if (a.factors.size() != b.factors.size()) return a.factors.size() > b.factors.size();
  return std::ranges::lexicographical_compare(a.factors, b.factors, {}, &Atom::id, &Atom::id);
}

bool isInfinite(int64_t bound) {
  return bound == Interval::kInfinity || bound == Interval::kMinusInfinity;
}

int64_t saturatingProduct(int64_t a, int64_t b) {
  int64_t result = 0;
  if (a == 0 || b == 0) return 0;
  if (!isInfinite(a) && !isInfinite(b) && !__builtin_mul_overflow(a, b, &result)) return result;
  return (a < 0) == (b < 0) ? Interval::kInfinity : Interval::kMinusInfinity;
}

/// Adds two bounds of one side. `unbounded` is that side's infinity, which is always safe.
int64_t boundSum(int64_t a, int64_t b, int64_t unbounded) {
  int64_t result = 0;
  return isInfinite(a) || isInfinite(b) || __builtin_add_overflow(a, b, &result) ? unbounded
                                                                                 : result;
}

Interval boundsOf(const Term& term) {
  Interval bounds{term.coefficient, term.coefficient};
  for (const Atom* factor : term.factors) {
    const auto [low, high] = std::minmax({saturatingProduct(bounds.low, factor->bounds.low),
                                          saturatingProduct(bounds.low, factor->bounds.high),
                                          saturatingProduct(bounds.high, factor->bounds.low),
                                          saturatingProduct(bounds.high, factor->bounds.high)});
    bounds = {low, high};
  }
  return bounds;
}

Interval boundsOf(Dim dim) {
  if (!dim.isKnown()) return {Interval::kMinusInfinity, Interval::kInfinity};
  Interval sum{dim.offset(), dim.offset()};
  if (dim.isConstant()) return sum;
  for (const Term& term : dim.expr()->terms) {
    const Interval bounds = boundsOf(term);
    sum = {boundSum(sum.low, bounds.low, Interval::kMinusInfinity),
           boundSum(sum.high, bounds.high, Interval::kInfinity)};
  }
  return sum;
}

double estimateOf(const Atom& atom, double symbolValue) {
  if (atom.isSymbol()) return symbolValue;
  const double left = atom.left.estimate(symbolValue);
  const double right = atom.right.estimate(symbolValue);
  if (atom.kind == Atom::Kind::FloorDiv) return right == 0 ? 0 : std::floor(left / right);
  return atom.kind == Atom::Kind::Min ? std::min(left, right) : std::max(left, right);
}

std::string textOf(const Atom& atom) {
  if (atom.isSymbol()) return atom.name.empty() ? fmt::format("?{}", atom.id) : atom.name;
  const std::string_view function = atom.kind == Atom::Kind::FloorDiv ? "floordiv"
                                    : atom.kind == Atom::Kind::Min    ? "min"
                                    : atom.kind == Atom::Kind::Max    ? "max"
                                                                      : "broadcast";
  return fmt::format("{}({}, {})", function, atom.left.toString(), atom.right.toString());
}

std::string textOf(const Term& term) {
  if (term.factors.empty()) return std::to_string(term.coefficient);
  std::string text = term.coefficient == 1    ? ""
                     : term.coefficient == -1 ? "-"
                                              : fmt::format("{}*", term.coefficient);
  for (const Atom* factor : term.factors) text += textOf(*factor) + "*";
  text.pop_back();
  return text;
}

}  // namespace

Terms termsOf(Dim dim) {
  Terms terms = dim.isConstant() ? Terms() : dim.expr()->terms;
  if (dim.offset() != 0) terms.push_back({.coefficient = dim.offset()});
  return terms;
}

Dim sumOf(Terms terms, DimTable::Storage* table) {
  std::ranges::sort(terms, leads);
  DimExpr expr{.table = table};
  for (Term& term : terms) {
    if (expr.terms.empty() || expr.terms.back().factors != term.factors) {
      expr.terms.push_back(std::move(term));
    } else if (int64_t& sum = expr.terms.back().coefficient;
               __builtin_add_overflow(sum, term.coefficient, &sum)) {
      return {};
    }
    if (expr.terms.back().coefficient == 0) expr.terms.pop_back();
  }
  int64_t offset = 0;
  if (!expr.terms.empty() && expr.terms.back().factors.empty()) {
    offset = expr.terms.back().coefficient;
    expr.terms.pop_back();
  }
  if (expr.terms.empty()) return offset;
  if (expr.terms.size() > kMostTerms || expr.terms[0].factors.size() > kMostFactors) return {};
  return {&*table->expressions.insert(std::move(expr)).first, offset};
}

DimTable::Storage* tableOf(Dim a, Dim b) {
  if (!a.isConstant()) return a.expr()->table;
  return b.isConstant() ? nullptr : b.expr()->table;
}

Atom* loneAtomOf(Dim dim) {
  if (dim.isConstant() || dim.expr()->terms.size() != 1) return nullptr;
  const Term& term = dim.expr()->terms[0];
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors[0] : nullptr;
}

size_t newestAtomIdOf(Dim dim) {
  size_t newest = 0;
  for (const Term& term : termsOf({dim.expr(), 0}))
    newest = std::max(newest, term.factors.back()->id);
  return newest;
}

Dim operator+(Dim a, Dim b) {
  if (!a.isKnown() || !b.isKnown()) return {};
  if (a.isConstant() || b.isConstant()) {
    int64_t offset = 0;
    if (__builtin_add_overflow(a.offset(), b.offset(), &offset)) return {};
    return {a.isConstant() ? b.expr() : a.expr(), offset};
  }
  Terms terms = termsOf(a);
  for (Term& term : termsOf(b)) terms.push_back(std::move(term));
  return sumOf(std::move(terms), tableOf(a, b));
}

Dim operator-(Dim a, Dim b) {
  if (a.isKnown() && a.expr() == b.expr()) return Dim(a.offset()) + (Dim(b.offset()) * -1);
  return a + (b * -1);
}

Dim operator*(Dim a, Dim b) {
  if (!a.isKnown() || !b.isKnown()) return {};
  if (a.isConstant() && b.isConstant()) {
    int64_t result = 0;
    return __builtin_mul_overflow(a.offset(), b.offset(), &result) ? Dim() : Dim(result);
  }
  if (a == 1) return b;
  if (b == 1) return a;
  Terms terms;
  const Terms rightTerms = termsOf(b);
  for (const Term& left : termsOf(a)) {
    for (const Term& right : rightTerms) {
      Term& term = terms.emplace_back(left);
      if (__builtin_mul_overflow(left.coefficient, right.coefficient, &term.coefficient)) return {};
      for (Atom* factor : right.factors) {
        term.factors.insert(std::ranges::upper_bound(term.factors, factor->id, {}, &Atom::id),
                            factor);
      }
    }
  }
  return sumOf(std::move(terms), tableOf(a, b));
}

Dim product(std::span<const Dim> dims) {
  Dim constant = 1;
  Dim symbolic = 1;
  for (const Dim dim : dims) {
    Dim& part = dim.isConstant() ? constant : symbolic;
    part = part * dim;
  }
  return constant * symbolic;
}

int64_t Dim::lowerBound() const { return boundsOf(*this).low; }

int64_t Dim::upperBound() const { return boundsOf(*this).high; }

double Dim::estimate(double symbolValue) const {
  if (!isKnown()) return symbolValue;
  double sum = 0;
  for (const Term& term : termsOf(*this)) {
    auto value = static_cast<double>(term.coefficient);
    for (const Atom* factor : term.factors) value *= estimateOf(*factor, symbolValue);
    sum += value;
  }
  return sum;
}

bool Dim::isSymbol() const {
  const Atom* atom = loneAtomOf(*this);
  return offset_ == 0 && atom != nullptr && atom->isSymbol();
}

std::string_view Dim::name() const {
  return isSymbol() ? std::string_view(loneAtomOf(*this)->name) : std::string_view();
}

bool Dim::isNamed() const {
  if (isConstant() || !isKnown()) return isConstant();
  return std::ranges::all_of(expr_->terms, [](const Term& term) {
    return std::ranges::all_of(term.factors, [](const Atom* atom) {
      return atom->isSymbol() ? !atom->name.empty() : atom->left.isNamed() && atom->right.isNamed();
    });
  });
}

std::string Dim::toString() const {
  if (!isKnown()) return "?";
  if (isSymbol()) return textOf(*loneAtomOf(*this));
  std::string text;
  for (const Term& term : termsOf(*this)) {
    const std::string part = textOf(term);
    text += text.empty() ? part : term.coefficient < 0 ? " - " + part.substr(1) : " + " + part;
  }
  return text.empty() ? "0" : text;
}

std::optional<std::vector<int64_t>> constantsOf(std::span<const Dim> dims) {
  if (!std::ranges::all_of(dims, &Dim::isConstant)) return std::nullopt;
  std::vector<int64_t> values(dims.size());
  std::ranges::transform(dims, values.begin(), &Dim::offset);
  return values;
}

std::string toString(std::span<const Dim> dims) {
  std::string text;
  for (const Dim dim : dims) text += (text.empty() ? "" : ", ") + dim.toString();
  return "[" + text + "]";
}

Atom& DimTable::Storage::addAtom(Atom atom) {
  atom.id = atoms.size();
  return atoms.emplace_back(std::move(atom));
}

DimTable::DimTable() : storage_(std::make_unique<Storage>()) {}

DimTable::~DimTable() = default;

Dim DimTable::symbol(std::string_view name) {
  const auto found = storage_->symbolsByName.find(name);
  if (found != storage_->symbolsByName.end()) return found->second;
  Atom& atom = storage_->addAtom({.kind = Atom::Kind::InputSymbol, .name = std::string(name)});
  const Dim dim = dimOf(atom, storage_.get());
  if (!name.empty()) storage_->symbolsByName.emplace(name, dim);
  return dim;
}

Dim DimTable::axisSymbol(uint32_t input, size_t axis, Dim declared) {
  const std::string hint(declared.name());
  Dim& own = storage_->axisSymbols[{input, axis, hint}];
  if (own.isKnown()) return own;
  std::string name = hint;
  while (storage_->symbolsByName.contains(name))
    name = fmt::format("{}_{}", hint, ++storage_->lastNumbers[hint]);
  own = symbol(name);
  loneAtomOf(own)->declared = declared;
  return own;
}

Dim DimTable::freshDimension() { return dimOf(storage_->addAtom({}), storage_.get()); }

}  // namespace onnxopt
