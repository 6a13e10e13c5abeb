#pragma once

#include "passes/framework/rule.h"

// Exporters follow the Softmax of attention with a guard, Where(IsNaN(p), 0, p), so that a query
// that sees no key gives zeros. It also zeroes the rows whose scores hold a NaN or overflow.

namespace onnxopt {
class Value;
}  // namespace onnxopt

namespace onnxopt::attention {

/// The Where of the guard that is the only reader of `probabilities`, or null. They must come from
/// a Softmax along the last axis. The guard may test all columns, or only the first.
Node* guardOf(const Value* probabilities);

void addSoftmaxGuardRules(RuleSet& rules);

}  // namespace onnxopt::attention
