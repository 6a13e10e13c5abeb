#pragma once

#include "passes/pass.h"

namespace onnxopt {

size_t runEarlyExit(PassContext& context);

}  // namespace onnxopt
