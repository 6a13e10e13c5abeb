#include "passes/simplify.h"

#include "passes/rules/no_ops.h"

namespace onnxopt {

void addSimplifyRules(RuleSet& rules) { addNoOpRules(rules); }

}  // namespace onnxopt
