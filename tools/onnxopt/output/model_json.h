#pragma once

#include <string>

#include "passes/describe.h"

namespace onnxopt::cli {

std::string toJson(const ModelDescription& model);
std::string toJson(const ModelDescription& a, const ModelDescription& b);
std::string toJson(const TensorDescription& tensor);
}  // namespace onnxopt::cli
