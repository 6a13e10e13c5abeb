#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/node_hash_set.h>

#include <deque>
#include <limits>
#include <tuple>

#include "ir/dim.h"

// The representation behind Dim. Only code that takes an expression apart includes this.

namespace onnxopt {

struct Interval {
  static constexpr int64_t kInfinity = std::numeric_limits<int64_t>::max();
  static constexpr int64_t kMinusInfinity = std::numeric_limits<int64_t>::min();
  int64_t low = 0;
  int64_t high = kInfinity;
};

/// What a polynomial cannot look into.
struct Atom {
  enum class Kind : uint8_t { InputSymbol, FreshSymbol, FloorDiv, Min, Max, Broadcast };
  Kind kind = Kind::FreshSymbol;
  /// In order of creation, which keeps the order of terms the same from run to run.
  size_t id = 0;
  Dim left = {};
  Dim right = {};
  Interval bounds = {};
  int depth = 0;
  std::string name = {};
  /// For the symbol of an input's axis: the symbol of the name that the axis is declared with.
  Dim declared = {};
  /// If known, what it equals on every successful run, in terms of older atoms.
  Dim replacement = {};

  bool isSymbol() const { return kind == Kind::InputSymbol || kind == Kind::FreshSymbol; }
};

struct Term {
  int64_t coefficient = 0;
  /// Sorted by id. None in the constant term.
  absl::InlinedVector<Atom*, 2> factors = {};

  bool operator==(const Term&) const = default;
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const Term& term) {
    return Hash::combine(std::move(hash), term.coefficient, term.factors);
  }
};
using Terms = absl::InlinedVector<Term, 2>;

/// A polynomial without its constant term. Terms of higher degree come first.
struct DimExpr {
  DimTable::Storage* table = nullptr;
  Terms terms = {};

  bool operator==(const DimExpr&) const = default;
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const DimExpr& expr) {
    return Hash::combine(std::move(hash), expr.terms);
  }
};

struct DimTable::Storage {
  std::deque<Atom> atoms;
  absl::node_hash_set<DimExpr> expressions;
  absl::flat_hash_map<std::string, Dim> symbolsByName;
  absl::flat_hash_map<std::tuple<Atom::Kind, Dim, Dim>, Atom*> atomsByOperands;
  /// The symbol of each dynamic axis, by input, axis and declared name.
  absl::flat_hash_map<std::tuple<uint32_t, size_t, std::string>, Dim> axisSymbols;
  /// By declared name, the last number that an axis' own name got.
  absl::flat_hash_map<std::string, size_t> lastNumbers;

  /// An atom as it was before a fact changed it.
  struct EarlierState {
    Atom* atom;
    Interval bounds;
    Dim replacement;
  };
  std::vector<EarlierState> factLog;
  size_t replacementCount = 0;
  /// The results of simplified, until the facts change.
  absl::flat_hash_map<const Atom*, Dim> simplified;

  Atom& addAtom(Atom atom);
};

/// The terms of a known Dim, its constant last.
Terms termsOf(Dim dim);

/// Sorts, collects and interns `terms`. `table` may be null if all are constant.
Dim sumOf(Terms terms, DimTable::Storage* table);

/// The table of whichever is not constant, or null.
DimTable::Storage* tableOf(Dim a, Dim b);

/// The atom that `dim` consists of, apart from its offset, or null.
Atom* loneAtomOf(Dim dim);

inline Dim dimOf(Atom& atom, DimTable::Storage* table) { return sumOf({{1, {&atom}}}, table); }

Dim simplified(Atom& atom, DimTable::Storage* table);

/// The highest id among the factors of a known Dim, or 0 for a constant.
size_t newestAtomIdOf(Dim dim);

/// The sizes whose broadcast `dim` is, none of them a broadcast itself. Or just `dim`.
Dims broadcastOperandsOf(Dim dim);

/// Whether all those of `part` are among those of `whole`.
bool isBroadcastOf(Dim whole, Dim part);

/// Whether `dim` is a single term that is not constant.
bool isOneProduct(Dim dim);

/// The factors of such a Dim, without its coefficient.
Dims factorsOf(Dim dim);

}  // namespace onnxopt
