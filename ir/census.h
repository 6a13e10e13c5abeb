#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "ir/model.h"

// Counts and sizes of a whole model. Each is linear in the model, and reads no tensor.

namespace onnxopt {

/// Nodes by operator: "Add", or "com.microsoft::Attention" outside the default domain.
using OperatorCounts = std::map<std::string, uint64_t>;

/// Includes subgraphs and leaves out Constant nodes. A call of a local function counts as the nodes
/// of its body, so inlining changes nothing.
OperatorCounts countOperators(const Model& model);

uint64_t totalOf(const OperatorCounts& counts);

/// Visits initializers, defaults and attribute tensors, in functions too. A tensor in an attribute
/// goes by the name of its node's output, and a sparse one is visited as its two parts.
void forEachTensor(const Model& model,
                   const std::function<void(std::string_view name, const Tensor&)>& visit);

/// The bytes that the model refers to in each external data file, present or not.
std::map<std::string, uint64_t> externalBytesByFile(const Model& model);

/// The size of a freshly loaded model: its file, and the external tensors that it refers to.
uint64_t storedBytes(const Model& model);

}  // namespace onnxopt
