#pragma once

#include "ir/io/external_files.h"
#include "ir/io/proto/wire_reader.h"
#include "ir/tensor/tensor.h"

namespace onnxopt::io {

/// An initializer's name belongs to its value. Any other tensor keeps its name among its extras.
enum class TensorName : uint8_t { Keep, Drop };

/// Reads a TensorProto and checks that its data fits its dimensions. Throws Error.
TensorPtr decodeTensor(const Message& message, ExternalFiles& files, TensorName name);

SparseTensorPtr decodeSparseTensor(const Message& message, ExternalFiles& files, TensorName name);

}  // namespace onnxopt::io
