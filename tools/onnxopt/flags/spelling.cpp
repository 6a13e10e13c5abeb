#include "tools/onnxopt/flags/spelling.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <toml++/toml.h>

#include <algorithm>
#include <cmath>
#include <sstream>

#include "ir/support/error.h"
#include "tools/onnxopt/flags/config.h"

namespace onnxopt::cli {
namespace {

template <typename Visit>
void forEachSetting(const Command& command, const Settings& settings, Visit visit) {
  for (const FlagGroup& group : command.groups) {
    for (const Flag& flag : group.flags) {
      const auto found = settings.find(flag.name);
      if (found != settings.end() && !found->second.empty()) visit(flag, found->second);
    }
  }
}

std::vector<std::string> asOneList(std::vector<std::string> items) {
  // A backslash at the end of an item would swallow the comma after it.
  const bool staysApart =
      std::ranges::any_of(items, [](Text item) { return item.ends_with('\\'); });
  for (std::string& item : items) absl::StrReplaceAll({{",", "\\,"}}, &item);
  if (staysApart) return items;
  return {fmt::to_string(fmt::join(items, ","))};
}

std::string shellWord(const std::string& word) {
  const auto isPlain = [](unsigned char c) {
    return absl::ascii_isalnum(c) || std::string_view("-_./:,=+@%").find(c) != std::string::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, isPlain)) return word;
  if (printable(word) == word) return "'" + absl::StrReplaceAll(word, {{"'", "'\\''"}}) + "'";
  std::string escaped;
  for (const unsigned char c : word)
    escaped += isPlain(c) ? std::string(1, static_cast<char>(c)) : fmt::format("\\x{:02x}", c);
  return "$'" + escaped + "'";
}

std::string tomlString(const Flag& flag, const std::string& text) {
  std::ostringstream stream;
  stream << toml::toml_formatter(toml::value(text), toml::format_flags::allow_unicode_strings);
  try {
    if (toml::parse("key = " + stream.str())["key"] == text) return stream.str();
  } catch (const toml::parse_error&) {
    stream.clear();
  }
  throw UsageError(
      fmt::format("--{} {}: a configuration file holds only UTF-8 text", flag.name, quote(text)));
}

std::string tomlValue(const Flag& flag, std::string value, const std::filesystem::path& folder) {
  if (flag.value.empty()) return value;
  if (const size_t start = startOfPathIn(flag, value); start < value.size()) {
    const std::filesystem::path file = value.substr(start);
    // A link is often what stays in place when its target moves on.
    const auto near =
        std::filesystem::proximate(std::filesystem::absolute(file).parent_path(), folder);
    value.replace(start, value.size(), (near / file.filename()).lexically_normal().string());
    return tomlString(flag, value);
  }
  double number = 0;
  const bool isNumber = flag.repeat == Repeat::Never && absl::SimpleAtod(value, &number) &&
                        std::isfinite(number) && fmt::to_string(number) == value;
  return isNumber ? value : tomlString(flag, value);
}

}  // namespace

std::vector<std::string> wordsOf(const Command& command, const Settings& settings) {
  std::vector<std::string> words;
  forEachSetting(command, settings, [&](const Flag& flag, const std::vector<std::string>& values) {
    const std::string name = "--" + flag.name;
    for (const std::string& value : flag.repeat == Repeat::AsList ? asOneList(values) : values) {
      if (flag.value.empty() && value == "true") {
        words.push_back(name);
      } else if (flag.value.empty() || value.starts_with('-')) {
        words.push_back(fmt::format("{}={}", name, value));
      } else {
        words.insert(words.end(), {name, value});
      }
    }
  });
  return words;
}

std::string shellLine(std::span<const std::string> words) {
  std::vector<std::string> quoted(words.size());
  std::ranges::transform(words, quoted.begin(), shellWord);
  return fmt::to_string(fmt::join(quoted, " "));
}

std::string configText(const Command& command, const Settings& settings,
                       const std::filesystem::path& path) {
  const std::filesystem::path folder = std::filesystem::absolute(path).parent_path();
  std::string text = "# Chosen by onnxopt tune. Use it with --config.\n";
  forEachSetting(command, settings, [&](const Flag& flag, std::vector<std::string> values) {
    for (std::string& value : values) value = tomlValue(flag, value, folder);
    const std::string items = fmt::to_string(fmt::join(values, ", "));
    text += fmt::format("{} = {}\n", flag.name,
                        flag.repeat == Repeat::Never ? items : "[" + items + "]");
  });
  return text;
}

}  // namespace onnxopt::cli
