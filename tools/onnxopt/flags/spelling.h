#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "tools/onnxopt/flags/command_line.h"

// Settings, written so that onnxopt reads them back as they are.

namespace onnxopt::cli {

/// The words of a command line, in the order of the flags of `command`.
std::vector<std::string> wordsOf(const Command& command, const Settings& settings);

/// `words`, quoted where a shell needs it. Safe to print.
std::string shellLine(std::span<const std::string> words);

/// The contents of a configuration file at `path`. It has no tables, so it can also be the body of
/// one. Throws UsageError if TOML cannot hold a value.
std::string configText(const Command& command, const Settings& settings,
                       const std::filesystem::path& path);

}  // namespace onnxopt::cli
