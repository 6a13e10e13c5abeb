#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// Exporters name some dimensions by a formula over others, such as "past + seq".

namespace onnxopt::surgery {

using Sizes = std::map<std::string, int64_t>;

struct FormulaResult {
  int64_t size = 0;
  /// The entries of `sizes` that it follows from. Never empty.
  std::vector<std::string> names = {};
};

/// Reads integers, names, brackets, +, -, *, //, a / that leaves no rest, min and max. Absent if
/// `formula` has anything else, or a name that `sizes` lacks.
std::optional<FormulaResult> evaluateFormula(std::string_view formula, const Sizes& sizes);

}  // namespace onnxopt::surgery
