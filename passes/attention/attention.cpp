#include "passes/attention/attention.h"

#include "passes/framework/options.h"

namespace onnxopt::attention {

Pass pass() {
  return {.name = "attention",
          .summary = "Run attention without copies, and fuse it from opset 23",
          .stage = Stage::Restructure};
}

}  // namespace onnxopt::attention
