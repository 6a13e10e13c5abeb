#pragma once

#include <absl/container/flat_hash_map.h>

#include "ir/builder/builder.h"
#include "passes/early_exit/data_flow.h"

namespace onnxopt::early_exit {

/// Builds zeros in the shape of a value without computing that value.
class Placeholders {
 public:
  explicit Placeholders(const DataFlow& flow);

  /// Whether the value's type has zeros in this model's opset.
  bool canStandFor(const Value& value) const;
  /// The nodes that must have run before `dim`, a dimension in this graph, can be computed. There
  /// are none if it follows from the shapes of the inputs.
  std::vector<Step> prerequisitesOf(Dim dim) const;
  /// A dimension that has prerequisites becomes 1, unless the shape must be `exact`.
  Value* build(Builder& builder, const Value& value, bool exact) const;

  /// Whether each of `dims` can be computed from the shapes of the graph's inputs and captures.
  bool followFromInputs(std::span<const Dim> dims) const;
  /// A rank 1 tensor of such dimensions.
  Value* list(Builder& builder, std::span<const Dim> dims) const;

 private:
  /// Where a dimension first appears.
  struct Origin {
    Value* value;
    int64_t axis;
    size_t order;
    /// Whether no node of this graph produces `value`.
    bool isGiven;
  };
  void noteOrigins(Value* value);
  Value* read(Builder& builder, Dim dim) const;
  Value* compute(Builder& builder, Dim dim) const;
  /// The dimensions to read from shapes for `dim`: its symbols if they come no later, else itself.
  Dims ingredientsOf(Dim dim) const;

  const DataFlow& flow_;
  absl::flat_hash_map<Dim, Origin> origins_;
};

}  // namespace onnxopt::early_exit
