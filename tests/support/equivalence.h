#pragma once

#include <string>

#include "ir/model.h"

namespace onnxopt::testing {

/// Where the main graphs of two models differ, or empty. Names and the order of nodes do not count.
/// Constants are compared by value, floats to six digits.
std::string structuralDifference(const Model& expected, const Model& actual);

}  // namespace onnxopt::testing
