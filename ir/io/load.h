#pragma once

#include <filesystem>
#include <memory>
#include <string_view>

#include "ir/model.h"

namespace onnxopt {

/// Reads a model, sorted and verified. Large tensors stay in their files, and unavailable external
/// data is noted in Model::externalFiles. Throws Error, which names the file and the cause.
/// A path that ends in .onnxtxt holds ONNX's text syntax.
std::unique_ptr<Model> loadModel(const std::filesystem::path& path);

/// The same from a serialized ModelProto. Its external data is unavailable.
std::unique_ptr<Model> parseModel(std::string_view bytes);

/// Reads a model from ONNX's text syntax.
std::unique_ptr<Model> parseModelText(std::string_view text);

}  // namespace onnxopt
