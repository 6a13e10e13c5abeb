#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace onnxopt::reference {

/// A line of a table. The cells are Markdown.
std::string row(const std::vector<std::string>& cells);

/// The start of a table, after an empty line.
std::string header(const std::vector<std::string>& titles);

std::string code(std::string_view text);

/// Plain text for a terminal as Markdown, with the flags in it set as code.
std::string prose(std::string_view text);

}  // namespace onnxopt::reference
