#pragma once

#include <span>

#include "passes/framework/pass.h"

namespace onnxopt {

/// Every pass, the default ones first and in their order.
std::span<const Pass> allPasses();

}  // namespace onnxopt
