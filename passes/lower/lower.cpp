#include "passes/lower/lower.h"

#include "passes/framework/options.h"

namespace onnxopt::lower {

Pass pass() {
  return {.name = "lower",
          .summary = "Spell out the operators that --avoid-ops names",
          .stage = Stage::Lower,
          .trigger = Trigger::Option,
          .isRequested = [](const PassOptions& options) { return !options.avoidOps.empty(); }};
}

}  // namespace onnxopt::lower
