#pragma once

#include <string>

#include "tools/onnxopt/flags/command_line.h"

// What the tool says about itself, all derived from the tables of commands and passes.

namespace onnxopt::cli {

std::string helpText(const Command& command);
std::string passList();
/// In roff.
std::string manPage();
std::string bashCompletion();

}  // namespace onnxopt::cli
