#include "tests/support/rule_file.h"

#include <algorithm>
#include <array>
#include <sstream>
#include <stdexcept>

#include "tests/support/scratch.h"

namespace onnxopt::testing {
namespace {

constexpr auto kSettings = std::to_array<std::string_view>(
    {"rules", "passes", "opset", "fold-limit", "sizes", "values", "run", "keep-nodes"});

/// A comment, unlike a setting, has more than one lower-case word in front of any colon.
bool isSettingName(std::string_view key) {
  return !key.empty() &&
         key.find_first_not_of("abcdefghijklmnopqrstuvwxyz-_") == std::string_view::npos;
}

/// Puts the usual header in front of a model that has none.
std::string withHeader(const RuleCase& test, const std::string& text) {
  if (text.empty() || text.find("opset_import") != std::string::npos) return text;
  const std::string opset = test.settings.contains("opset") ? test.settings.at("opset") : "17";
  return "<ir_version: 10, opset_import: [\"\" : " + opset + "]>\n" + text;
}

}  // namespace

std::vector<std::string> RuleCase::list(const std::string& key) const {
  std::string text = settings.contains(key) ? settings.at(key) : "";
  std::ranges::replace(text, ',', ' ');
  std::istringstream stream(text);
  std::vector<std::string> words;
  for (std::string word; stream >> word;) words.push_back(word);
  return words;
}

std::vector<std::filesystem::path> ruleFiles() {
  std::vector<std::filesystem::path> files;
  std::error_code absent;
  for (const auto& entry :
       std::filesystem::recursive_directory_iterator("testdata/passes", absent)) {
    if (entry.path().extension() == ".onnxtxt") files.push_back(entry.path());
  }
  std::ranges::sort(files);
  return files;
}

std::vector<RuleCase> readRuleFile(const std::filesystem::path& path) {
  // The first entry collects what stands above the first `# case:` line.
  std::vector<RuleCase> cases(1);
  std::vector<bool> hasExpectation(1);
  std::istringstream stream(readFile(path));
  for (std::string line; std::getline(stream, line);) {
    const size_t colon = line.find(": ");
    const std::string key =
        line.starts_with("# ") && colon != std::string::npos ? line.substr(2, colon - 2) : "";
    if (key == "case") {
      cases.push_back({.name = line.substr(colon + 2),
                       .settings = cases.front().settings,
                       .before = {},
                       .after = {}});
      hasExpectation.push_back(false);
    } else if (std::ranges::find(kSettings, key) != kSettings.end()) {
      cases.back().settings[key] = line.substr(colon + 2);
    } else if (isSettingName(key)) {
      throw std::runtime_error(path.string() + ": there is no setting '" + key + "'");
    } else if (line == "# expect" || line == "# expect unchanged") {
      hasExpectation.back() = true;
    } else if (!line.empty() && !line.starts_with('#')) {
      (hasExpectation.back() ? cases.back().after : cases.back().before) += line + "\n";
    }
  }
  const bool hasPreamble = cases.size() > 1 && cases.front().before.empty();
  for (size_t i = hasPreamble ? 1 : 0; i < cases.size(); ++i) {
    if (!hasExpectation[i]) throw std::runtime_error("no '# expect' in case " + cases[i].name);
    cases[i].before = withHeader(cases[i], cases[i].before);
    cases[i].after = withHeader(cases[i], cases[i].after);
  }
  if (hasPreamble) cases.erase(cases.begin());
  return cases;
}

}  // namespace onnxopt::testing
