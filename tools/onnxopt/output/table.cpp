#include "tools/onnxopt/output/table.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "ir/support/error.h"
#include "tools/onnxopt/output/terminal.h"

namespace onnxopt::cli {
namespace {

size_t widthOf(const std::string& cell) {
  const auto startsCharacter = [](unsigned char byte) { return (byte & 0xC0U) != 0x80; };
  return std::ranges::count_if(printable(cell), startsCharacter);
}

std::string textLine(const Row& row, const std::string& alignment,
                     const std::vector<size_t>& widths) {
  std::string line;
  for (size_t i = 0; i < row.size(); ++i) {
    const std::string gap(widths[i] - std::min(widths[i], widthOf(row[i])), ' ');
    line += alignment[i] == 'r' ? gap + printable(row[i]) : printable(row[i]) + gap;
    line += "  ";
  }
  absl::StripTrailingAsciiWhitespace(&line);
  return line;
}

std::string textOf(const Table& table) {
  // One very long name should not push every other row off the screen.
  constexpr size_t kWidest = 100;
  std::vector<size_t> widths(table.header.size());
  const auto widen = [&](const Row& row) {
    for (size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::clamp(widthOf(row[i]), widths[i], kWidest);
    }
  };
  widen(table.header);
  std::ranges::for_each(table.rows, widen);
  std::string text = emphasized(textLine(table.header, table.alignment, widths)) + "\n";
  for (const Row& row : table.rows) text += textLine(row, table.alignment, widths) + "\n";
  return text;
}

/// `text` as Markdown that shows exactly that, and links to nothing.
std::string markdownLiteral(const std::string& text) {
  const auto isPlain = [](unsigned char c) {
    return absl::ascii_isalnum(c) || c == ' ' || c == '-';
  };
  if (std::ranges::all_of(text, isPlain)) return text;
  size_t longestRun = 0;
  for (size_t run = 0; const char letter : text) {
    run = letter == '`' ? run + 1 : 0;
    longestRun = std::max(longestRun, run);
  }
  const std::string fence(longestRun + 1, '`');
  const char* gap = longestRun > 0 ? " " : "";
  return fence + gap + printable(text) + gap + fence;
}

std::string markdownLine(const Row& row, const std::string& alignment) {
  std::string line = "|";
  for (size_t i = 0; i < alignment.size(); ++i) {
    const std::string cell = i < row.size() ? row[i] : "";
    const bool figure = alignment[i] == 'r';
    line += " " + absl::StrReplaceAll(figure ? cell : markdownLiteral(cell), {{"|", "\\|"}}) + " |";
  }
  return line + "\n";
}

std::string markdownOf(const Table& table) {
  std::string text = markdownLine(table.header, std::string(table.header.size(), 'l')) + "|";
  for (const char alignment : table.alignment) text += alignment == 'r' ? "--:|" : "---|";
  text += "\n";
  for (const Row& row : table.rows) text += markdownLine(row, table.alignment);
  return text;
}

std::string joined(const std::vector<Table>& tables, std::string (*render)(const Table&)) {
  std::string text;
  for (const Table& table : tables) {
    if (!table.rows.empty()) text += (text.empty() ? "" : "\n") + render(table);
  }
  return text;
}

}  // namespace

std::string toText(const std::vector<Table>& tables) { return joined(tables, textOf); }

std::string toMarkdown(const std::vector<Table>& tables) { return joined(tables, markdownOf); }

std::string formatCount(uint64_t count) { return fmt::to_string(fmt::group_digits(count)); }

std::string formatBytes(uint64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  constexpr std::array kUnits = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double value = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; value >= 1024; ++unit) value /= 1024;
  return fmt::format("{:.1f} {}", value, kUnits.at(unit));
}

std::string formatMagnitude(double value) {
  constexpr std::array kUnits = {"", " k", " M", " G", " T", " P"};
  size_t unit = 0;
  for (; value >= 999.5 && unit + 1 < kUnits.size(); ++unit) value /= 1000;
  return fmt::format("{:.3g}{}", value, kUnits.at(unit));
}

std::string formatChange(double before, double after) {
  if (before == after || before == 0) return "";
  return fmt::format("{:+.1f}%", 100 * (after - before) / before);
}

}  // namespace onnxopt::cli
