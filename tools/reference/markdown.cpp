#include "tools/reference/markdown.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>

namespace onnxopt::reference {

std::string row(const std::vector<std::string>& cells) {
  std::string line = "|";
  for (const std::string& cell : cells) {
    line += (cell.empty() ? "" : " ") + absl::StrReplaceAll(cell, {{"|", "\\|"}}) + " |";
  }
  return line + "\n";
}

std::string header(const std::vector<std::string>& titles) {
  std::string ruler = "|";
  for (size_t i = 0; i < titles.size(); ++i) ruler += "---|";
  return "\n" + row(titles) + ruler + "\n";
}

std::string code(std::string_view text) { return fmt::format("`{}`", text); }

std::string prose(std::string_view text) {
  std::vector<std::string> words = absl::StrSplit(text, ' ');
  for (std::string& word : words) {
    const size_t start = word.find_first_not_of('(');
    if (start != std::string::npos && word.substr(start).starts_with("--")) {
      word.insert(word.find_last_not_of(".,;:)") + 1, "`").insert(start, "`");
    } else if (word != "*") {
      absl::StrReplaceAll({{"*", "\\*"}, {"<", "\\<"}}, &word);
    }
  }
  return absl::StrJoin(words, " ");
}

}  // namespace onnxopt::reference
