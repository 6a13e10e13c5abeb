#pragma once

#include <cstdint>

#include "ir/model.h"

namespace onnxopt::surgery {

/// Removes every doc string, and the metadata of nodes, values, tensors and functions. That of the
/// model and its graphs stays. Returns how many bytes of the file went.
uint64_t stripModel(Model& model);

}  // namespace onnxopt::surgery
