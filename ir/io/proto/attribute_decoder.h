#pragma once

#include <absl/functional/function_ref.h>

#include "ir/attribute.h"
#include "ir/io/external_files.h"
#include "ir/io/proto/wire_reader.h"

namespace onnxopt::io {

using DecodeSubgraph = absl::FunctionRef<Graph*(const Message&)>;

/// Reads an AttributeProto. Throws Error.
Attribute decodeAttribute(const Message& message, ExternalFiles& files,
                          DecodeSubgraph decodeSubgraph);

}  // namespace onnxopt::io
