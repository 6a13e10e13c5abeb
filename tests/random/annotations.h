#pragma once

#include <string>

#include "ir/model.h"

// Declaring inputs and outputs, as onnx's checker wants them.

namespace onnxopt::testing {

/// The element type and the rank, which are all that survives most mutations.
Annotation rankOnly(const Type& type);

Value* addDeclaredInput(Graph& graph, std::string name, Type type);

/// Adds an output that is declared by its element type and rank.
void addDeclaredOutput(Graph& graph, Value* value);

}  // namespace onnxopt::testing
