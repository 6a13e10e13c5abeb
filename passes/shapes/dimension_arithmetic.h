#pragma once

#include <absl/functional/function_ref.h>

#include <optional>

#include "ir/builder/builder.h"

// Turning a Dim into nodes. Inference gives their result that same Dim as its contents.

namespace onnxopt {

/// The symbols that `dim` is computed from. Absent if materialize cannot compute it: it is unknown,
/// divides by what may be 0, or needs an operator that `builder` lacks.
std::optional<Dims> symbolsOf(const Builder& builder, Dim dim);

/// Builds a list of one int64 that holds a symbol.
using SymbolReader = absl::FunctionRef<Value*(Dim)>;

/// A list of one int64 that holds `dim`.
Value* materialize(Builder& builder, Dim dim, SymbolReader readSymbol);

/// Builds a rank 1 tensor that holds `dims`.
Value* materializeList(Builder& builder, std::span<const Dim> dims, SymbolReader readSymbol);

}  // namespace onnxopt
