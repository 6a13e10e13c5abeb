// What holds on every run that succeeds: dimensions that are not 0, and dimensions that are equal.
//
// An equality is stored by giving one atom a replacement, which consists of older atoms only. So
// replacing always ends, and two equal Dims still compare in O(1) once they are derived anew.

#include <algorithm>

#include "ir/dim.h"
#include "ir/dim_expr.h"

namespace onnxopt {
namespace {

/// Not by clear(): under ASan that poisons a slot which Abseil's prebuilt library never unpoisons.
void forgetSimplified(DimTable::Storage& table) { table.simplified = {}; }

/// Bounds the depth of recursion along a chain of replacements.
constexpr size_t kMostReplacements = 1024;

/// `dim` with each atom of its polynomial mapped, or `dim` itself if that grows too large.
Dim substituted(Dim dim, auto mapAtom) {
  if (dim.isConstant() || !dim.isKnown()) return dim;
  Dim sum = dim.offset();
  for (const Term& term : dim.expr()->terms) {
    Dim product = term.coefficient;
    for (Atom* factor : term.factors) product = product * mapAtom(*factor);
    sum = sum + product;
  }
  return sum.isKnown() ? sum : dim;
}

/// The operation of `atom` on other operands.
Dim reapplied(const Atom& atom, Dim left, Dim right) {
  switch (atom.kind) {
    case Atom::Kind::FloorDiv:
      return floorDiv(left, right);
    case Atom::Kind::Min:
      return min(left, right);
    case Atom::Kind::Max:
      return max(left, right);
    default:
      return broadcast(left, right);
  }
}

/// A fresh symbol gets a successor whenever types are inferred, so no fact about it would last.
bool followsFromInputs(Dim dim) {
  return dim.isKnown() && std::ranges::all_of(termsOf(dim), [](const Term& term) {
           return std::ranges::all_of(term.factors, [](const Atom* atom) {
             return atom->isSymbol()
                        ? atom->kind == Atom::Kind::InputSymbol
                        : followsFromInputs(atom->left) && followsFromInputs(atom->right);
           });
         });
}

void rememberState(DimTable::Storage& table, Atom& atom) {
  table.factLog.push_back({&atom, atom.bounds, atom.replacement});
  forgetSimplified(table);
}

bool replace(DimTable::Storage& table, Atom& atom, Dim replacement) {
  if (atom.replacement.isKnown() || table.replacementCount == kMostReplacements) return false;
  rememberState(table, atom);
  ++table.replacementCount;
  atom.replacement = replacement;
  return true;
}

/// If a broadcast gives `size`, each of its operands is 1 or `size`.
bool assumeBroadcastGives(DimTable::Storage& table, Dim result, Dim size) {
  const Dims operands = broadcastOperandsOf(result);
  if (operands.size() < 2) return false;
  bool news = false;
  for (const Dim operand : operands) {
    const Dim both = broadcast(size, operand);
    Atom* atom = both.isKnown() && both != size ? loneAtomOf(both) : nullptr;
    if (atom != nullptr && atom->kind == Atom::Kind::Broadcast && both.offset() == 0 &&
        atom->id > newestAtomIdOf(size)) {
      news |= replace(table, *atom, size);
    }
  }
  return news;
}

/// Solves `difference = 0` for its newest atom, where that stands alone.
bool solveForNewestAtom(DimTable::Storage& table, Dim difference) {
  if (difference.isConstant() || !difference.isKnown()) return false;
  const size_t newest = newestAtomIdOf(difference);
  for (const Term& term : difference.expr()->terms) {
    Atom& atom = *term.factors.back();
    if (atom.id != newest || term.factors.size() != 1) continue;
    const Dim solution = exactDiv(sumOf({term}, &table) - difference, term.coefficient);
    // An input's axis stays a symbol, as the model declares it dynamic.
    const bool isUsable = solution.isNonNegative() && !(atom.isSymbol() && solution.isConstant()) &&
                          (solution.isConstant() || newestAtomIdOf(solution) < newest);
    return isUsable && replace(table, atom, solution);
  }
  return false;
}

/// Orders `wholes` so that each is a broadcast of the part at its position, if that is possible.
bool alignBroadcasts(Dims& wholes, const Dims& parts) {
  if (wholes.size() != parts.size()) return false;
  for (size_t i = 0; i < parts.size(); ++i) {
    const auto found = std::find_if(wholes.begin() + i, wholes.end(),
                                    [&](Dim whole) { return isBroadcastOf(whole, parts[i]); });
    if (found == wholes.end()) return false;
    std::swap(wholes[i], *found);
  }
  return true;
}

/// Divides two products by the positive factors that they share.
void cancelCommonFactors(Dim& a, Dim& b) {
  if (!isOneProduct(a) || !isOneProduct(b)) return;
  Dims candidates = factorsOf(a);
  candidates.push_back(a.expr()->terms[0].coefficient);
  for (const Dim factor : candidates) {
    const Dim rest = exactDiv(b, factor);
    if (!factor.isPositive() || !rest.isKnown()) continue;
    a = exactDiv(a, factor);
    b = rest;
  }
}

}  // namespace

Dim simplified(Atom& atom, DimTable::Storage* table) {
  const Dim itself = dimOf(atom, table);
  if (table->replacementCount == 0) return itself;
  // The entry also ends the recursion where new operands lead back to this atom.
  if (const auto [known, isNew] = table->simplified.try_emplace(&atom, itself); !isNew)
    return known->second;
  Dim result = itself;
  if (atom.replacement.isKnown()) {
    result = simplified(atom.replacement);
  } else if (!atom.isSymbol()) {
    result = reapplied(atom, simplified(atom.left), simplified(atom.right));
  }
  return table->simplified[&atom] = result.isKnown() ? result : itself;
}

Dim simplified(Dim dim) {
  return substituted(dim, [&](Atom& atom) { return simplified(atom, dim.expr()->table); });
}

Dim asDeclared(Dim dim) {
  return substituted(dim, [&](Atom& atom) {
    if (!atom.isSymbol()) return reapplied(atom, asDeclared(atom.left), asDeclared(atom.right));
    return atom.declared.isKnown() ? atom.declared : dimOf(atom, dim.expr()->table);
  });
}

bool DimTable::assumeNonZero(Dim dim) {
  dim = simplified(dim);
  if (!isOneProduct(dim)) return false;
  bool news = false;
  for (Atom* factor : dim.expr()->terms[0].factors) {
    const Dim left = factor->left;
    const Dim right = factor->right;
    // A quotient that rounds up, as the size after a stride does, is 0 if its dividend is.
    if (factor->kind == Atom::Kind::FloorDiv && right.isConstant() && left.offset() >= 0 &&
        left.offset() < right.offset()) {
      news |= assumeNonZero({left.expr(), 0});
    }
    if (factor->kind == Atom::Kind::FloorDiv) news |= assumeNonZero(left);
    if (factor->kind == Atom::Kind::Broadcast ||
        (factor->kind == Atom::Kind::Min && left.isNonNegative() && right.isNonNegative())) {
      news |= assumeNonZero(left);
      news |= assumeNonZero(right);
    }
    if (factor->kind != Atom::Kind::InputSymbol || factor->bounds.low > 0) continue;
    rememberState(*storage_, *factor);
    factor->bounds.low = 1;
    news = true;
  }
  return news;
}

bool DimTable::assumeEqual(Dim a, Dim b) {
  if (a == b || !followsFromInputs(a) || !followsFromInputs(b)) return false;
  bool news = false;
  if (a.isPositive() || b.isPositive()) news = assumeNonZero(a.isPositive() ? b : a);
  a = simplified(a);
  b = simplified(b);
  cancelCommonFactors(a, b);
  if (a == b) return news;

  if (a.isConstant()) std::swap(a, b);
  if (isOneProduct(a) && b == a.expr()->terms[0].coefficient && factorsOf(a).size() > 1) {
    for (const Dim factor : factorsOf(a)) news |= factor.isNonNegative() && assumeEqual(factor, 1);
    return news;
  }
  // A broadcast is at least as large as its positive operand, so equal products leave no room.
  const auto isPositiveProduct = [](Dim dim) {
    return isOneProduct(dim) && dim.expr()->terms[0].coefficient == 1 &&
           dim.expr()->terms[0].factors.size() > 1 && dim.isPositive();
  };
  if (isPositiveProduct(a) && isPositiveProduct(b)) {
    Dims left = factorsOf(a);
    Dims right = factorsOf(b);
    if (!alignBroadcasts(left, right) && !alignBroadcasts(right, left)) return news;
    for (size_t i = 0; i < left.size(); ++i) news |= assumeEqual(left[i], right[i]);
    return news;
  }
  news |= assumeBroadcastGives(*storage_, a, b);
  news |= assumeBroadcastGives(*storage_, b, a);
  news |= solveForNewestAtom(*storage_, simplified(a) - simplified(b));
  return news;
}

size_t DimTable::factCount() const { return storage_->factLog.size(); }

void DimTable::retractFacts(size_t keptCount) {
  for (auto& log = storage_->factLog; log.size() > keptCount; log.pop_back()) {
    const auto& [atom, bounds, replacement] = log.back();
    if (atom->replacement.isKnown() && !replacement.isKnown()) --storage_->replacementCount;
    atom->bounds = bounds;
    atom->replacement = replacement;
  }
  forgetSimplified(*storage_);
}

}  // namespace onnxopt
