#include "passes/runtime/refusal.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>

#include <algorithm>

namespace onnxopt {
namespace {

/// Removes and returns the text up to the next space that is outside all brackets.
std::string_view takeWord(std::string_view& text) {
  size_t end = 0;
  for (int depth = 0; end < text.size() && (depth > 0 || text[end] != ' '); ++end) {
    if (text[end] == '(' || text[end] == '[') ++depth;
    if (text[end] == ')' || text[end] == ']') --depth;
  }
  const std::string_view word = text.substr(0, end);
  text.remove_prefix(std::min(end + 1, text.size()));
  return word;
}

/// Whether `word` looks like "core/tensor.cc:12".
bool isSourceLocation(std::string_view word) {
  const std::string_view file = word.substr(0, word.find_last_not_of("0123456789") + 1);
  return file.size() < word.size() &&
         (file.ends_with(".cc:") || file.ends_with(".h:") || file.ends_with(".cpp:"));
}

/// Removes what follows a source location: a bare function name, or a signature and a condition.
void skipFunction(std::string_view& text) {
  const std::string_view head = text.substr(0, text.find('('));
  const bool hasSignature = head.size() < text.size() && head.find("::") != std::string_view::npos;
  if (!hasSignature) {
    takeWord(text);
    return;
  }
  text.remove_prefix(head.size());
  takeWord(text);
  while (text.starts_with("const ") || text.starts_with("[with ") || text.starts_with("mutable"))
    takeWord(text);
  constexpr std::string_view kFailed = " was false. ";
  const size_t condition = text.find(kFailed);
  if (condition != std::string_view::npos) text.remove_prefix(condition + kFailed.size());
}

}  // namespace

std::string plainMessage(std::string_view message) {
  std::string line = absl::StrReplaceAll(message, {{"\n", " "}, {"Message:", "Message: "}});
  absl::RemoveExtraAsciiWhitespace(&line);
  std::string plain;
  for (std::string_view rest = line; !rest.empty();) {
    const std::string_view word = rest.substr(0, rest.find(' '));
    rest.remove_prefix(std::min(word.size() + 1, rest.size()));
    if (isSourceLocation(word)) {
      skipFunction(rest);
    } else {
      plain.append(plain.empty() ? "" : " ").append(word);
    }
  }
  return printable(absl::StrReplaceAll(plain, {{"onnxruntime::", ""}}));
}

}  // namespace onnxopt
