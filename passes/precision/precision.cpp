#include "passes/precision/precision.h"

#include "passes/framework/options.h"

namespace onnxopt::precision {

Pass pass() {
  return {
      .name = "precision",
      .summary = "Store and compute in the type that --precision names",
      .stage = Stage::Lower,
      .trigger = Trigger::Option,
      .isRequested = [](const PassOptions& options) { return options.precision.type.has_value(); },
      .readsSamples = true};
}

}  // namespace onnxopt::precision
