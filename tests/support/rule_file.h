#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace onnxopt::testing {

/// One case of a file in testdata/passes. docs/dev/adding-a-rule.md gives the format.
struct RuleCase {
  std::string name;
  /// The `# key: value` lines, those above the file's first case included.
  std::map<std::string, std::string> settings;
  std::string before;
  /// Empty for `# expect unchanged`.
  std::string after;

  /// A setting's comma-separated words.
  std::vector<std::string> list(const std::string& key) const;
};

std::vector<std::filesystem::path> ruleFiles();
std::vector<RuleCase> readRuleFile(const std::filesystem::path& path);

}  // namespace onnxopt::testing
