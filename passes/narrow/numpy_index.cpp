#include "passes/narrow/numpy_index.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <limits>
#include <optional>
#include <ranges>

#include "ir/support/error.h"

namespace onnxopt::narrow {
namespace {

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t") + 1);
}

std::vector<std::string_view> fieldsOf(std::string_view text, char separator) {
  std::vector<std::string_view> fields;
  for (const auto field : std::views::split(text, separator))
    fields.push_back(trimmed({field.begin(), field.end()}));
  return fields;
}

/// Absent for an empty field.
std::optional<int64_t> numberIn(std::string_view field) {
  if (field.empty()) return std::nullopt;
  int64_t number = 0;
  const char* end = field.data() + field.size();
  const auto [stop, error] = std::from_chars(field.data(), end, number);
  if (error != std::errc() || stop != end)
    throw UsageError(fmt::format("{} is not a whole number", quote(field)));
  return number;
}

IndexEntry parseEntry(std::string_view text) {
  if (text.empty()) throw UsageError("an entry is empty; write : to keep a whole axis");
  if (text == "...") return Ellipsis();
  std::vector<std::string_view> fields = fieldsOf(text, ':');
  if (fields.size() == 1) return *numberIn(text);
  if (fields.size() > 3) throw UsageError(quote(text) + " has more than start:stop:step");
  fields.resize(3);
  const int64_t step = numberIn(fields[2]).value_or(1);
  if (step == 0) throw UsageError("a step cannot be 0");
  using Limits = std::numeric_limits<int64_t>;
  const int64_t start = numberIn(fields[0]).value_or(step > 0 ? 0 : -1);
  return Cut::Bounds{start, numberIn(fields[1]).value_or(step > 0 ? Limits::max() : Limits::min()),
                     step};
}

}  // namespace

std::vector<IndexEntry> parseIndex(std::string_view text) {
  text = trimmed(text);
  if (text.starts_with('[') && text.ends_with(']')) text = trimmed(text.substr(1, text.size() - 2));
  if (text.ends_with(',')) text.remove_suffix(1);
  std::vector<IndexEntry> entries;
  for (const std::string_view field : fieldsOf(text, ',')) entries.push_back(parseEntry(field));
  if (entries.empty()) throw UsageError("the index is empty");
  const auto isEllipsis = [](const IndexEntry& entry) {
    return std::holds_alternative<Ellipsis>(entry);
  };
  if (std::ranges::count_if(entries, isEllipsis) > 1) throw UsageError("... may appear only once");
  return entries;
}

}  // namespace onnxopt::narrow
