#pragma once

#include "ir/io/proto/tensor_encoder.h"
#include "ir/io/proto/wire_writer.h"
#include "ir/model.h"

namespace onnxopt::io {

/// The ModelProto of a sorted model. Calls separateOutputs first. Throws Error.
WireWriter encodeModel(Model& model, PlaceTensor place);

/// Leaves everything inside the model, except the references to unavailable data.
ExternalEntries placeInside(const TensorPtr& tensor, TensorRole role);

}  // namespace onnxopt::io
