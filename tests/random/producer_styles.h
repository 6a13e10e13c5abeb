#pragma once

#include <string>

#include "tests/random/random.h"

namespace onnxopt::testing {

/// The same serialized model as another producer might write it. Our own writer has habits, such as
/// unique names and constants beside their readers, that would otherwise hide faults.
std::string inRandomStyle(const std::string& model, Random& random);

}  // namespace onnxopt::testing
