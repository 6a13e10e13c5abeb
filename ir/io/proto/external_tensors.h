#pragma once

#include <functional>

#include "ir/io/proto/tensor_encoder.h"
#include "ir/io/proto/wire_reader.h"

// The references to external data in a serialized ModelProto, without decoding its graph. Both
// functions visit them in the same order, and throw WireError.

namespace onnxopt::io {

void forEachExternalTensor(const Message& model,
                           const std::function<void(const ExternalEntries&)>& visit);

/// A copy of `model` in which each external tensor has the entries that `next` returns.
WireWriter withExternalEntries(const Message& model, const std::function<ExternalEntries()>& next);

/// The value of `key`, or empty if there is none.
std::string entryValue(const ExternalEntries& entries, std::string_view key);

}  // namespace onnxopt::io
