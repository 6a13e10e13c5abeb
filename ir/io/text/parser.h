#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace onnxopt::io {

/// Whether the name ends in .onnxtxt, in any letter case.
bool isTextPath(const std::filesystem::path& path);

/// The serialized ModelProto that `text` describes. Throws Error.
std::string compileText(std::string_view text);

}  // namespace onnxopt::io
