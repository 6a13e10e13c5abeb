#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "tools/onnxopt/flags/command_line.h"

namespace onnxopt::cli {

/// A table [models."GLOB"], with options for the models whose path matches.
struct ModelTable {
  std::string glob;
  /// "FILE:LINE", safe to print.
  std::string origin;
  Settings settings = {};
  /// The options that it takes back, with `false`.
  std::set<std::string> unset = {};
};

struct Config {
  Settings settings = {};
  /// In the order of the file.
  std::vector<ModelTable> tables = {};
  /// Safe to print.
  std::vector<std::string> warnings = {};

  std::vector<const ModelTable*> tablesFor(const std::filesystem::path& model) const;
  /// `settings`, overridden by each of `matching` in turn.
  Settings settingsWith(const std::vector<const ModelTable*>& matching) const;
};

/// Where the path begins that takes up the rest of `value`, or npos if it has none.
size_t startOfPathIn(const Flag& flag, const std::string& value);

/// Reads a TOML file whose keys are flags of `command`. Paths in it are relative to its folder.
/// Throws UsageError, which names the line, or Error if the file cannot be read.
Config readConfig(const std::filesystem::path& path, const Command& command);

}  // namespace onnxopt::cli
