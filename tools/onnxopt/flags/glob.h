#pragma once

#include <filesystem>
#include <string_view>

namespace onnxopt::cli {

/// Whether `glob` matches the last parts of `path`, or all of it if `glob` starts with "/" or "./".
/// Wildcards are the shell's and stay within a part, except that "**" is any number of parts.
bool matchesGlob(std::string_view glob, const std::filesystem::path& path);

}  // namespace onnxopt::cli
