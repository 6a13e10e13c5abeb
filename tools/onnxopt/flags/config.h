#pragma once

#include <filesystem>

#include "tools/onnxopt/flags/command_line.h"

namespace onnxopt::cli {

/// Reads a TOML file whose keys are flags of `command`. Paths in it are relative to its folder.
/// Throws UsageError, which names the line, or Error if the file cannot be read.
Settings readConfig(const std::filesystem::path& path, const Command& command);

}  // namespace onnxopt::cli
