#include "passes/workarounds/workarounds.h"

#include "passes/framework/dequantized_weights.h"

namespace onnxopt::workarounds {

Pass pass() {
  return {.name = "work-around-faults",
          .summary = "Keep clear of the patterns that a runtime gets wrong",
          .stage = Stage::Finish,
          .trigger = Trigger::AnyPass,
          .run = [](PassContext& context) -> size_t {
            localizeDequantizedConstants(context.model);
            return 0;
          }};
}

}  // namespace onnxopt::workarounds
