#include "passes/narrow/narrow.h"

#include "passes/framework/options.h"

namespace onnxopt::narrow {

Pass pass() {
  return {.name = "narrow",
          .summary = "Compute only the part of a tensor that is read",
          .stage = Stage::Restructure};
}

}  // namespace onnxopt::narrow
