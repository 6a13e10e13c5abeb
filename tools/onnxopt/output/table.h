#pragma once

#include <cstdint>
#include <string>
#include <vector>

// Tables for a terminal or for Markdown, and the figures that go in them.

namespace onnxopt::cli {

using Row = std::vector<std::string>;

/// Cells may hold any text: rendering keeps it from acting as markup or terminal control.
struct Table {
  Row header;
  /// A letter per column: 'l' for text, 'r' for figures.
  std::string alignment;
  std::vector<Row> rows = {};
};

/// Both leave out tables without rows.
std::string toText(const std::vector<Table>& tables);
std::string toMarkdown(const std::vector<Table>& tables);

/// "1,234,567"
std::string formatCount(uint64_t count);
/// "1.2 MiB"
std::string formatBytes(uint64_t bytes);
/// "1.23 G"
std::string formatMagnitude(double value);
/// "-12.5%", or empty where there is no change or no ratio.
std::string formatChange(double before, double after);

}  // namespace onnxopt::cli
