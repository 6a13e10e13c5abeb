#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ir/support/error.h"
#include "passes/surgery/interface_edits.h"

// Parsers for the values of flags. Each throws UsageError with a phrase on what it expected.

namespace onnxopt::cli {

int64_t parseInteger(std::string_view text, int64_t lowest = std::numeric_limits<int64_t>::min(),
                     int64_t highest = std::numeric_limits<int64_t>::max());

/// Never NaN.
double parseReal(std::string_view text, double lowest = -std::numeric_limits<double>::infinity(),
                 double highest = std::numeric_limits<double>::infinity());

/// "4096", "8K", "8KiB" and "1.5G" count in powers of 1024, "8kB" and "2MB" in powers of 1000.
uint64_t parseSize(std::string_view text);

/// "1x128", "1,128" or "[1,128]", with "?" or -1 for a dimension to leave as it is.
surgery::InputShape parseShape(std::string_view text);

/// A type that Cast converts between, as ONNX or NumPy calls it.
DType parseElementType(std::string_view text);

/// The position of `text` among `choices`, which are written "a|b|c".
size_t parseChoice(std::string_view text, std::string_view choices);

/// The words of a command that takes a model's path for {}. Quotes and backslashes work as in a
/// shell, and nothing is expanded.
std::vector<std::string> parseMetric(std::string_view text);

/// The two sides of "NAME=VALUE".
std::pair<std::string, std::string> parseAssignment(std::string_view text);

/// Adds "NAME=VALUE" to `map`, which must not have that name yet.
template <typename Map, typename Parse>
void assign(Map& map, std::string_view assignment, Parse parse) {
  const auto [name, value] = parseAssignment(assignment);
  if (!map.emplace(name, parse(value)).second) throw UsageError(quote(name) + " is given twice");
}

}  // namespace onnxopt::cli
