#include "passes/narrow/slice_outputs.h"

#include "passes/framework/options.h"

namespace onnxopt::narrow {

Pass sliceOutputsPass() {
  return {.name = "slice-outputs",
          .summary = "Keep the part of an output that --slice-output names",
          .stage = Stage::Surgery,
          .trigger = Trigger::Option,
          .isRequested = [](const PassOptions& options) { return !options.outputSlices.empty(); }};
}

}  // namespace onnxopt::narrow
