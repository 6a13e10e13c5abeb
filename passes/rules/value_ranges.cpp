#include "passes/rules/value_ranges.h"

namespace onnxopt {

void addValueRangeRules(RuleSet& /*rules*/) {}

}  // namespace onnxopt
