#pragma once

#include <string>

#include "tools/onnxopt/flags/command_line.h"

// What the tool says about itself, all derived from the tables of commands and passes.

namespace onnxopt::cli {

/// "onnxopt diff A.onnx B.onnx [options]"
std::string synopsisOf(const Command& command);
/// "-j, --jobs N"
std::string spellingOf(const Flag& flag);

std::string helpText(const Command& command);
std::string passList();
/// In roff.
std::string manPage();
std::string bashCompletion();

}  // namespace onnxopt::cli
