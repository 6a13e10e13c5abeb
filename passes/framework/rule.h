#pragma once

#include <functional>
#include <string_view>
#include <vector>

#include <optional>
#include <string>
#include "ir/ops/op.h"
#include "passes/framework/stage.h"

namespace onnxopt {

class Node;
class Rewriter;
struct PassOptions;

/// A local rewrite.
struct Rule {
  std::string name;
  /// One line, for --list-passes.
  std::string_view summary;
  /// The operators that it starts from. Empty for all, Opaque and Return included.
  std::vector<Op> roots;
  /// Returns whether it changed anything. When it declines it must have created nothing.
  std::function<bool(Node&, Rewriter&)> apply;
  /// Waits until the other rules have nothing left to do, because it would hide their patterns.
  bool late = false;
  /// A stage whose work it would spoil. It stays off while a whole-graph pass of that is to come.
  std::optional<Stage> waitsFor = {};
  /// False for a rule that can slow a model down.
  bool byDefault = true;
  /// Before opset 7, broadcasting and many attributes meant something else.
  int minOpset = 7;
};

/// A pass's rules. On each node they are tried in the order of adding, and the first to apply wins.
/// A set is built anew for each run of the driver, so a rule may keep state in its closure.
class RuleSet {
 public:
  explicit RuleSet(const PassOptions& options) : options_(&options) {}

  const PassOptions& options() const { return *options_; }
  void add(Rule rule) { rules_.push_back(std::move(rule)); }
  const std::vector<Rule>& rules() const { return rules_; }

 private:
  const PassOptions* options_;
  std::vector<Rule> rules_;
};

/// The operators that satisfy `predicate`, as in opsWhere(isBroadcasting).
inline std::vector<Op> opsWhere(bool (*predicate)(Op)) {
  std::vector<Op> ops;
  for (size_t i = 0; i < kOpCount; ++i) {
    if (predicate(static_cast<Op>(i))) ops.push_back(static_cast<Op>(i));
  }
  return ops;
}

}  // namespace onnxopt
