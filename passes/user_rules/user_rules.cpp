#include "passes/user_rules/user_rules.h"

#include "passes/framework/options.h"

namespace onnxopt::user_rules {

Pass pass() {
  return {.name = "user-rules",
          .summary = "Apply the rewrites of --rules",
          .stage = Stage::Surgery,
          .trigger = Trigger::Option,
          .isRequested = [](const PassOptions& options) { return !options.ruleFiles.empty(); }};
}

}  // namespace onnxopt::user_rules
