#pragma once

#include <string>

#include "passes/pipeline/optimize.h"

namespace onnxopt::cli {

std::string toJson(const Report& report);
std::string toJson(const Verdict& verdict);
}  // namespace onnxopt::cli
