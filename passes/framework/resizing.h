#pragma once

#include <absl/functional/function_ref.h>

#include <optional>
#include <span>

#include "ir/builder/builder.h"

// Rebuilding a reshape or an Expand for an operand that has another size along some axis. The new
// size may be a symbol of the caller's own, which only the caller's SizeLister knows how to read.

namespace onnxopt {

/// The new shapes of a node's first operand and of its result.
struct Resizing {
  /// The operand's shape, whose dimensions may be unknown. Empty if the rank is unknown.
  Dims from;
  /// The result's shape. For a reshape, one dimension may be unknown.
  Dims to;
};

/// Builds a list of int64 that holds the given Dims.
using SizeLister = absl::FunctionRef<Value*(std::span<const Dim>)>;

/// The shape of `value`, in which `axis` counts to `newExtent` where it counted to `oldExtent`.
Dims resizedShape(const Value& value, size_t axis, Dim oldExtent, Dim newExtent);

/// What rebuildResized would ask its SizeLister for. Absent if the new node could go wrong on an
/// empty tensor, since Reshape may take a computed 0 for "copy this dimension".
std::optional<Dims> sizesToList(const Builder& builder, const Node& node, const Resizing& resizing);

/// The resized `x` in its new shape, by the simplest operator that will do.
Value* reshapeResized(Builder& builder, Value* x, const Resizing& resizing, SizeLister listOf);

/// What `node` gives for the resized operand `x`. A new node gets its name.
Value* rebuildResized(Builder& builder, const Node& node, Value* x, const Resizing& resizing,
                      SizeLister listOf);

/// The same in place, for a Reshape or an Expand. The type of its result is stale afterwards.
void retarget(Builder& builder, Node& node, const Resizing& resizing, SizeLister listOf);

}  // namespace onnxopt
