#include "passes/tied_weights/tied_weights.h"

#include "passes/framework/options.h"

namespace onnxopt::tied_weights {

Pass pass() {
  return {.name = "tie-weights",
          .summary = "Keep one copy of a weight that is also stored transposed"};
}

}  // namespace onnxopt::tied_weights
