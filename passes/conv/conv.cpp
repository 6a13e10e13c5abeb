#include "passes/conv/conv.h"

#include "passes/conv/kernel_choices.h"
#include "passes/conv/upsampling.h"

namespace onnxopt::conv {

Pass pass() {
  return {.name = "conv",
          .summary = "Give convolutions less work, and forms that run faster",
          .addRules = [](RuleSet& rules) {
            addUpsamplingRules(rules);
            addKernelChoiceRules(rules);
          }};
}

}  // namespace onnxopt::conv
