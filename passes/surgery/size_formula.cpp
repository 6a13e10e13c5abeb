#include "passes/surgery/size_formula.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>

#include <algorithm>

#include "ir/dim.h"

namespace onnxopt::surgery {
namespace {

/// Descends recursively. An error or an overflow gives an unknown Dim, which spreads to the result.
class FormulaReader {
 public:
  FormulaReader(std::string_view text, const Sizes& sizes) : rest_(text), sizes_(sizes) {}

  std::optional<FormulaResult> read() && {
    const std::optional<int64_t> size = sum().constant();
    if (!size || names_.empty() || !absl::StripAsciiWhitespace(rest_).empty()) return std::nullopt;
    return FormulaResult{*size, std::move(names_)};
  }

 private:
  bool take(std::string_view token) {
    rest_ = absl::StripLeadingAsciiWhitespace(rest_);
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  Dim sum() {
    for (Dim value = term();;) {
      if (take("+")) {
        value = value + term();
      } else if (take("-")) {
        value = value - term();
      } else {
        return value;
      }
    }
  }

  Dim term() {
    for (Dim value = factor(); value.isKnown();) {
      if (take("*")) {
        const Dim other = factor();
        value = other.isKnown() ? value * other : other;
      } else if (take("//")) {
        value = floorDiv(value, factor());
      } else if (take("/")) {
        value = exactDiv(value, factor());
      } else {
        return value;
      }
    }
    return {};
  }

  Dim factor() {
    if (take("-")) return factor() * -1;
    if (take("(")) return closed(sum());
    const auto isLetter = [](char c) { return absl::ascii_isalnum(c) || c == '_'; };
    const std::string word(rest_.begin(), std::ranges::find_if_not(rest_, isLetter));
    rest_.remove_prefix(word.size());
    if (int64_t number = 0; absl::SimpleAtoi(word, &number)) return number;
    if (take("(")) return call(word);
    const auto found = sizes_.find(word);
    if (found == sizes_.end()) return {};
    names_.push_back(word);
    return found->second;
  }

  Dim call(std::string_view function) {
    const bool isMax = absl::EqualsIgnoreCase(function, "max");
    if (!isMax && !absl::EqualsIgnoreCase(function, "min")) return {};
    Dim value = sum();
    while (take(",")) value = isMax ? max(value, sum()) : min(value, sum());
    return closed(value);
  }

  Dim closed(Dim value) { return take(")") ? value : Dim(); }

  std::string_view rest_;
  const Sizes& sizes_;
  std::vector<std::string> names_;
};

}  // namespace

std::optional<FormulaResult> evaluateFormula(std::string_view formula, const Sizes& sizes) {
  // This also bounds the recursion.
  constexpr size_t kLongestFormula = 256;
  if (formula.size() > kLongestFormula) return std::nullopt;
  return FormulaReader(formula, sizes).read();
}

}  // namespace onnxopt::surgery
