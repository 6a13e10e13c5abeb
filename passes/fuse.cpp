#include "passes/fuse.h"

namespace onnxopt {

void addFuseRules(RuleSet& /*rules*/) {}

}  // namespace onnxopt
