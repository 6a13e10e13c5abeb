#include "passes/early_exit/early_exit.h"

namespace onnxopt {

size_t runEarlyExit(PassContext& /*context*/) { return 0; }

}  // namespace onnxopt
