#include "ir/io/text/parser.h"

#include <absl/strings/match.h>
#include <absl/strings/str_replace.h>
#include <onnx/defs/parser.h>

#include <absl/strings/strip.h>
#include "ir/support/error.h"

namespace onnxopt::io {
namespace {

/// libonnx's parser recurses without a limit.
void requireShallowBrackets(std::string_view text) {
  constexpr int kDeepest = 200;
  int depth = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '#') {
      i = std::min(text.find('\n', i), text.size());
    } else if (text[i] == '"') {
      for (++i; i < text.size() && text[i] != '"'; ++i) i += text[i] == '\\' ? 1 : 0;
    } else if (text[i] == '(' || text[i] == '{' || text[i] == '<') {
      if (++depth > kDeepest) throw Error("the text is nested too deep");
    } else if (text[i] == ')' || text[i] == '}' ||
               (text[i] == '>' && depth > 0 && text[i - 1] != '=')) {
      depth = std::max(depth - 1, 0);
    }
  }
}

[[noreturn]] void failSyntax(std::string_view cause) {
  constexpr size_t kLongest = 400;
  const std::string line = absl::StrReplaceAll(cause.substr(0, kLongest), {{"\n", " "}});
  throw Error("invalid ONNX text syntax: " + printable(line));
}

}  // namespace

bool isTextPath(const std::filesystem::path& path) {
  return absl::EqualsIgnoreCase(path.extension().native(), ".onnxtxt");
}

std::string compileText(std::string_view text) {
  absl::ConsumePrefix(&text, "\xEF\xBB\xBF");  // A byte order mark.
  if (text.find('\0') != std::string_view::npos) failSyntax("it holds binary data");
  requireShallowBrackets(text);
  const std::string terminated(text);
  onnx::OnnxParser parser(terminated.c_str());
  onnx::ModelProto proto;
  try {
    const auto status = parser.Parse(proto);
    if (!status.IsOK()) {
      // libonnx adds a function to the model before it parses its body.
      const std::string name = proto.functions().empty() ? "" : proto.functions().rbegin()->name();
      failSyntax((name.empty() ? "" : "in the function " + quote(name) + ": ") +
                 status.ErrorMessage());
    }
  } catch (const std::logic_error&) {  // from std::stof and its like
    failSyntax("a number is malformed or out of range before " + parser.GetCurrentPos());
  }
  return proto.SerializeAsString();
}

}  // namespace onnxopt::io
