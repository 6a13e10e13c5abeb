#pragma once

#include <string>

// The generated part of each page in docs/reference/, as Markdown.

namespace onnxopt::reference {

std::string optionTables();
/// Reads the sources in passes/, below the working directory.
std::string ruleTables();
std::string faultTable();

}  // namespace onnxopt::reference
