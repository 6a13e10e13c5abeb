#pragma once

#include <string>

#include "passes/optimize.h"

namespace onnxopt::cli {

std::string toJson(const Report& report);
std::string toJson(const Verdict& verdict);
}  // namespace onnxopt::cli
