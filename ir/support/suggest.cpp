#include "ir/support/suggest.h"

#include <absl/strings/str_replace.h>

#include <algorithm>
#include <cctype>
#include <numeric>
#include <vector>

#include "ir/support/error.h"

namespace onnxopt {
namespace {

bool sameLetter(char a, char b) {
  return std::tolower(static_cast<unsigned char>(a)) == std::tolower(static_cast<unsigned char>(b));
}

size_t editDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 1; j <= b.size(); ++j) {
      const size_t replaced = diagonal + (sameLetter(letter, b[j - 1]) ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string closestMatch(std::string_view typed, std::span<const std::string> candidates) {
  std::string best;
  size_t bestDistance = (typed.size() / 3) + 2;
  for (const std::string& candidate : candidates) {
    const auto [shorter, longer] = std::minmax({typed.size(), candidate.size()});
    if (longer - shorter >= bestDistance) continue;
    if (const size_t distance = editDistance(typed, candidate); distance < bestDistance) {
      best = candidate;
      bestDistance = distance;
    }
  }
  return best;
}

std::string suggestion(std::string_view typed, std::span<const std::string> candidates) {
  const std::string match = closestMatch(typed, candidates);
  return match.empty() ? "" : "; did you mean " + quote(match) + "?";
}

std::string pasteable(std::span<const std::string> names) {
  std::string list;
  for (const std::string& name : names) {
    list += list.empty() ? "" : ",";
    list += absl::StrReplaceAll(printable(name), {{",", "\\,"}, {"'", "'\\''"}});
  }
  return "'" + list + "'";
}

}  // namespace onnxopt
