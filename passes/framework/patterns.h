#pragma once

#include "passes/framework/consumer_faults.h"
#include "passes/framework/match.h"
#include "passes/framework/quantized_groups.h"

namespace onnxopt {

inline bool isQuantized(const Node& node) { return isInQuantizedGroup(node); }

}  // namespace onnxopt
