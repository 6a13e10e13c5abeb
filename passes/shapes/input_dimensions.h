#pragma once

#include <absl/container/flat_hash_map.h>

#include <optional>
#include <span>

#include "ir/builder/builder.h"

namespace onnxopt {

/// Finds symbolic dimensions in the shapes of the model's inputs. Reading them there can never
/// create a cycle, and keeps no intermediate tensor alive.
class InputDimensions {
 public:
  /// Types must have been inferred. O(inputs).
  explicit InputDimensions(const Model& model);

  /// Also offers a dimension of a computed value, to a caller who builds only behind that value.
  void add(Value& value, size_t axis);

  /// Consecutive dimensions of one input.
  struct Run {
    Value* input;
    int64_t begin;
    int64_t end;
  };
  /// The longest start of `dims` that is such a run. `dims` must start with a symbol.
  std::optional<Run> longestRun(std::span<const Dim> dims) const;

  /// Whether each of `dims` can be computed from the dimensions of the inputs.
  bool covers(std::span<const Dim> dims) const;
  /// A rank 1 tensor that holds `dims`, which must be covered.
  Value* build(Builder& builder, std::span<const Dim> dims) const;

 private:
  Graph* graph_;
  absl::flat_hash_map<Dim, Run> firstOccurrences_;
};

}  // namespace onnxopt
