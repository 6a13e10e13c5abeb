#pragma once

#include <vector>

#include "passes/framework/rewriter.h"
#include "passes/user_rules/matcher.h"

namespace onnxopt::user_rules {

/// Puts the rule's replacement in the place of `match`, and returns its nodes. Throws Error, which
/// names the rule, if that would make the model invalid.
std::vector<Node*> replaceMatch(const UserRule& rule, const Match& match, Rewriter& rewriter);

}  // namespace onnxopt::user_rules
