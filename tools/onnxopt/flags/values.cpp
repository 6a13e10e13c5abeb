#include "tools/onnxopt/flags/values.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "ir/support/error.h"
#include "passes/measure/metric.h"

namespace onnxopt::cli {
namespace {

template <typename Number>
Number parseWithin(std::string_view text, Number lowest, Number highest, std::string_view what) {
  text = absl::StripAsciiWhitespace(text);
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size() || std::isnan(number)) {
    throw UsageError(fmt::format("expected {}", what));
  }
  if (number < lowest) throw UsageError(fmt::format("expected at least {}", lowest));
  if (number > highest) throw UsageError(fmt::format("expected at most {}", highest));
  return number;
}

double bytesPer(const std::string& unit) {
  if (unit.empty() || unit == "b") return 1;
  const size_t power = std::string_view("kmgt").find(unit.front());
  const std::string rest = unit.substr(1);
  if (power == std::string_view::npos || (!rest.empty() && rest != "ib" && rest != "b")) {
    throw UsageError("expected a size such as 4096, 8KiB or 2MB");
  }
  return std::pow(rest == "b" ? 1000 : 1024, power + 1);
}

/// Takes one word from the front of `text`, which starts with it.
std::string takeShellWord(std::string_view& text) {
  std::string word;
  char openQuote = 0;
  for (; !text.empty() && (openQuote != 0 || !absl::ascii_isspace(text[0]));
       text.remove_prefix(1)) {
    const char letter = text[0];
    const bool escapes = letter == '\\' && text.size() > 1 && openQuote != '\'' &&
                         (openQuote == 0 || text[1] == '"' || text[1] == '\\');
    if (escapes) {
      text.remove_prefix(1);
      word += text[0];
    } else if (letter == openQuote) {
      openQuote = 0;
    } else if (openQuote == 0 && (letter == '\'' || letter == '"')) {
      openQuote = letter;
    } else if (openQuote == 0 && std::string_view("|<>;&").find(letter) != std::string_view::npos) {
      throw UsageError(fmt::format("no shell runs it, so '{}' needs quotes, or a script", letter));
    } else {
      word += letter;
    }
  }
  if (openQuote != 0) throw UsageError("a quote is not closed");
  return word;
}

}  // namespace

int64_t parseInteger(std::string_view text, int64_t lowest, int64_t highest) {
  return parseWithin(text, lowest, highest, "a whole number");
}

double parseReal(std::string_view text, double lowest, double highest) {
  return parseWithin(text, lowest, highest, "a number such as 0.5");
}

uint64_t parseSize(std::string_view text) {
  // Far beyond any model, and small enough that sums of sizes cannot overflow.
  constexpr double kLargest = 0x1p60;
  const size_t unit = std::min(text.find_first_not_of("0123456789. "), text.size());
  const double scale = bytesPer(absl::AsciiStrToLower(text.substr(unit)));
  const double count = parseWithin(text.substr(0, unit), 0.0, kLargest, "a size such as 8KiB");
  if (scale == 1 && text.find('.') != std::string_view::npos) {
    throw UsageError("expected a whole number of bytes");
  }
  return static_cast<uint64_t>(std::min(count * scale, kLargest));
}

surgery::InputShape parseShape(std::string_view text) {
  text = absl::StripAsciiWhitespace(text);
  if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
  surgery::InputShape shape;
  for (std::string_view word : absl::StrSplit(text, absl::ByAnyChar("xX,"))) {
    word = absl::StripAsciiWhitespace(word);
    if (word == "?" || word == "-1") {
      shape.emplace_back();
    } else {
      shape.emplace_back(parseWithin<int64_t>(word, 0, std::numeric_limits<int64_t>::max(),
                                              "a shape such as 1x128 or ?x128"));
    }
  }
  return shape;
}

DType parseElementType(std::string_view text) {
  const std::string word = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  if (word == "float32" || word == "fp32") return DType::Float;
  if (word == "float64") return DType::Double;
  if (word == "fp16") return DType::Float16;
  std::vector<std::string_view> names;
  for (int number = 0; number <= static_cast<int>(DType::BFloat16); ++number) {
    const auto dtype = static_cast<DType>(number);
    if (!isNumeric(dtype)) continue;
    if (nameOf(dtype) == word) return dtype;
    names.push_back(nameOf(dtype));
  }
  throw UsageError(fmt::format("expected one of {}", fmt::join(names, ", ")));
}

size_t parseChoice(std::string_view text, std::string_view choices) {
  const std::vector<std::string_view> names = absl::StrSplit(choices, '|');
  const auto found = std::ranges::find(names, text);
  if (found == names.end()) throw UsageError(fmt::format("expected {}", fmt::join(names, " or ")));
  return found - names.begin();
}

std::vector<std::string> parseMetric(std::string_view text) {
  if (text.find(measure::kModelPlaceholder) == std::string_view::npos)
    throw UsageError("expected a command with {} for the model's path, as in 'python score.py {}'");
  std::vector<std::string> words;
  while (!(text = absl::StripLeadingAsciiWhitespace(text)).empty())
    words.push_back(takeShellWord(text));
  return words;
}

std::pair<std::string, std::string> parseAssignment(std::string_view text) {
  const size_t equals = text.find('=');
  if (equals == 0 || equals == std::string_view::npos) throw UsageError("expected NAME=VALUE");
  return {std::string(text.substr(0, equals)), std::string(text.substr(equals + 1))};
}

}  // namespace onnxopt::cli
