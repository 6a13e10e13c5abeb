#pragma once

#include <absl/container/inlined_vector.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace onnxopt {

struct DimExpr;
extern const DimExpr kUnknownExpr;

/// An integer that may depend on the model's inputs: a dimension, or an element of a shape tensor.
///
/// It is a constant, unknown, or a polynomial over symbols and over quotients, minima and maxima
/// of other Dims. Polynomials are interned, so copying and comparing are O(1). Arithmetic that
/// overflows or grows too large gives unknown.
class Dim {
 public:
  /// Unknown.
  Dim() = default;
  Dim(int64_t value) : expr_(nullptr), offset_(value) {}
  Dim(const DimExpr* expr, int64_t offset) : expr_(expr), offset_(offset) {}

  bool isKnown() const { return expr_ != &kUnknownExpr; }
  bool isConstant() const { return expr_ == nullptr; }
  std::optional<int64_t> constant() const {
    return isConstant() ? std::optional(offset_) : std::nullopt;
  }

  /// Whether the two are equal on every run. Like NaN, unknown is equal to nothing, and `!=` means
  /// only that equality is unproven.
  friend bool operator==(const Dim& a, const Dim& b) {
    return a.expr_ == b.expr_ && a.offset_ == b.offset_ && a.isKnown();
  }

  /// Bounds that hold on every run. The limits of int64_t stand for infinity.
  int64_t lowerBound() const;
  int64_t upperBound() const;
  bool isPositive() const { return lowerBound() > 0; }
  bool isNonNegative() const { return lowerBound() >= 0; }

  /// Its value if every symbol were `symbolValue`, for cost estimates.
  double estimate(double symbolValue) const;

  /// A single symbol, with no arithmetic applied.
  bool isSymbol() const;
  /// The user's name for a single symbol, or empty.
  std::string_view name() const;
  /// Whether it mentions only symbols that the user named.
  bool isNamed() const;
  /// "batch*seq + 1". An unnamed symbol prints as "?7", unknown as "?".
  std::string toString() const;

  /// The part that is not constant (null for none), and the rest. Together they identify a Dim.
  const DimExpr* expr() const { return expr_; }
  int64_t offset() const { return offset_; }

  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const Dim& dim) {  // NOLINT(readability-identifier-naming)
    return Hash::combine(std::move(hash), dim.expr_, dim.offset());
  }

 private:
  const DimExpr* expr_ = &kUnknownExpr;
  int64_t offset_ = 0;
};

using Dims = absl::InlinedVector<Dim, 4>;

Dim operator+(Dim a, Dim b);
Dim operator-(Dim a, Dim b);
Dim operator*(Dim a, Dim b);
Dim min(Dim a, Dim b);
Dim max(Dim a, Dim b);

/// The quotient rounded down. Unknown unless `b` is known not to be negative.
Dim floorDiv(Dim a, Dim b);

/// The `q` for which `a` is the polynomial `q * b`, or unknown.
Dim exactDiv(Dim a, Dim b);

/// The dimension that broadcasting `a` against `b` gives, on a run where it succeeds.
Dim broadcast(Dim a, Dim b);

/// Whether `a <= b` on every run.
bool provablyLessEqual(Dim a, Dim b);

/// Whether `b` is 0 on every run on which `a` is.
bool zeroImpliesZero(Dim a, Dim b);

/// `dim` in the terms that inference would use now, given all that its DimTable has learned since.
Dim simplified(Dim dim);

/// `dim` with the names that the inputs declare in place of their axes' own symbols. It need not be
/// equal to `dim`.
Dim asDeclared(Dim dim);

Dim product(std::span<const Dim> dims);

/// The values of `dims`, if all are constants.
std::optional<std::vector<int64_t>> constantsOf(std::span<const Dim> dims);

/// "[batch, seq, 32]"
std::string toString(std::span<const Dim> dims);

/// Owns a model's symbols, none of which is negative, its expressions, and the facts about them.
class DimTable {
 public:
  DimTable();
  DimTable(const DimTable&) = delete;
  DimTable& operator=(const DimTable&) = delete;
  ~DimTable();

  /// The symbol of that name. Equal names give equal Dims, except the empty name.
  Dim symbol(std::string_view name);
  /// The lasting symbol of one axis of the input with that Value::id, which is declared with the
  /// symbol `declared` or with none. Its name is a new one, such as "batch_2", or empty.
  Dim axisSymbol(uint32_t input, size_t axis, Dim declared);
  /// A symbol for a size that depends on data. It is equal only to itself.
  Dim freshDimension();

  /// Records that no successful run has `dim` equal to 0, and so none of its factors either.
  /// Returns whether that is news about the symbol of an input.
  bool assumeNonZero(Dim dim);
  /// Records that `a` equals `b` on every successful run, as far as Dims can express that. Returns
  /// whether it is news. Dims that exist already stay as they are; see simplified.
  bool assumeEqual(Dim a, Dim b);

  size_t factCount() const;
  /// Forgets all but the first `keptCount` facts. Types must then be inferred again.
  void retractFacts(size_t keptCount);

  struct Storage;

 private:
  std::unique_ptr<Storage> storage_;
};

}  // namespace onnxopt
