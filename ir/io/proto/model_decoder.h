#pragma once

#include <filesystem>
#include <memory>

#include "ir/io/proto/wire_reader.h"
#include "ir/model.h"

namespace onnxopt::io {

/// Reads a ModelProto whose external data lies beside `path`, or nowhere if that is empty.
/// Throws Error.
std::unique_ptr<Model> decodeModel(const Message& message, const std::filesystem::path& path);

}  // namespace onnxopt::io
