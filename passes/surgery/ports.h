#pragma once

#include <map>
#include <string>
#include <vector>

#include "ir/model.h"

// New element types and names for inputs and outputs. Both add to `notes`, and throw UsageError.

namespace onnxopt::surgery {

/// Converts at the model's edge, as Cast does. It computes in the types that it had.
void retypePorts(Model& model, const std::map<std::string, DType>& inputTypes,
                 const std::map<std::string, DType>& outputTypes, std::vector<std::string>& notes);

/// All at once, so two names may swap. An inner value that has a new name gets another on saving.
void renamePorts(Graph& graph, const std::map<std::string, std::string>& newNames,
                 std::vector<std::string>& notes);

}  // namespace onnxopt::surgery
