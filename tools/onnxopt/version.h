#pragma once

#include <string>

namespace onnxopt::cli {

/// "1.2.3"
std::string version();

}  // namespace onnxopt::cli
