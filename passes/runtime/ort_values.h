#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ir/io/samples/samples.h"
#include "passes/runtime/ort_library.h"

// Our tensors as the runtime's values, and back. A sequence or a map is given as its parts:
// "name[0]", "name[0].keys", "name.values" and so on.

namespace onnxopt::ort {

/// Bytes that stay readable while this is held.
using HeldBytes = std::shared_ptr<const char>;

/// Maps the bytes of `tensor` where it can, and otherwise reads them. Throws RuntimeRefusal.
HeldBytes holdBytes(const TensorPtr& tensor);

/// A value like `tensor` that borrows `bytes`.
Ort::Value view(const Tensor& tensor, const HeldBytes& bytes);

/// The value called `name` in `feed`, whole or in parts, or a null value. It borrows from what is
/// added to `held`.
Ort::Value assemble(const std::string& name, const NamedTensors& feed,
                    std::vector<HeldBytes>& held);

/// Copies the tensors of `value`.
NamedTensors flatten(const std::string& name, const Ort::Value& value);

}  // namespace onnxopt::ort
