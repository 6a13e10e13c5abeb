#pragma once

#include <absl/container/flat_hash_map.h>

#include <optional>

#include "ir/builder/builder.h"
#include "passes/early_exit/data_flow.h"

namespace onnxopt::early_exit {

/// Every element of `root` is non-zero, if `truth`, or else every element is zero.
struct Condition {
  Value* root = nullptr;
  bool truth = false;
};

/// A bool tensor that is true where `condition` fails.
Value* buildExceptions(Builder& builder, const Condition& condition);

/// The only axis of `value` whose size is not 1, if there is just one.
std::optional<int64_t> vectorAxisOf(const Value& value);

/// A value seen as a truth value. It has the truth of `root`, or the opposite, in another shape
/// or type: Unsqueeze(Cast(Not(done))) has the root `done`, negated.
struct Flag {
  enum class Kind : uint8_t {
    Data,
    /// Numbers that the caller or the model's author sets, and that may all be 0.
    Setting,
    /// Bools, or numbers that are 0 or 1.
    Binary,
  };
  Kind kind = Kind::Data;
  Value* root = nullptr;
  bool negated = false;
  /// Whether the value and the root are vectors whose elements correspond one to one, in order.
  bool isRowForRow = false;

  bool isBinary() const { return kind == Kind::Binary; }
  /// A condition under which all of the value has this truth.
  Condition whenAll(bool truth) const { return {root, truth != negated}; }
  /// Whether the root is a constant or is filled with one.
  bool isFixed() const;
  bool isAlwaysZero() const;
};

/// The flags of all values in a graph.
class Flags {
 public:
  explicit Flags(const DataFlow& flow);

  Flag of(Value* value) const;
  /// For And and Or, also in their numeric forms: the truth with which either input alone
  /// decides the result.
  std::optional<bool> decidingTruthOf(const Node& node) const;

 private:
  std::optional<Flag> asView(const Node& node) const;
  Flag::Kind kindOfResult(const Node& node) const;

  absl::flat_hash_map<const Value*, Flag> flags_;
};

}  // namespace onnxopt::early_exit
