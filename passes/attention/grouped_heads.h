#pragma once

#include <optional>

#include "passes/framework/rule.h"

// Grouped-query attention has fewer heads for keys and values than for queries. Tensors here are
// [batch, heads, rows, columns].

namespace onnxopt {
class Value;
}  // namespace onnxopt

namespace onnxopt::attention {

/// What `value` is made from by repeating each head several times in a row, or null.
Value* headsRepeatedIn(const Value* value);

/// A MatMul in which each head of `right` may serve several consecutive heads of `left`.
struct HeadProduct {
  Value* left;
  Value* right;
};
/// Matches a plain MatMul, and what group-query-heads makes of one.
std::optional<HeadProduct> headProductOf(const Value* result);

void addGroupedHeadRules(RuleSet& rules);

}  // namespace onnxopt::attention
