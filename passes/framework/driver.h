#pragma once

#include <array>
#include <span>
#include <vector>

#include "ir/support/stopwatch.h"
#include "passes/framework/pass.h"
#include "passes/framework/rewriter.h"
#include "passes/framework/worklist.h"

namespace onnxopt {

/// A rule that is switched on, and the record of its pass.
struct ActiveRule {
  Rule rule;
  PassRecord* record = nullptr;
};

/// Applies rules until none has anything left to do.
///
/// A round sorts the graph, infers types afresh and empties a worklist seeded with every node. The
/// worklist follows an edit to the nodes next to it. A further round catches what a rule sees from
/// farther away, and the last one confirms that nothing is left.
class Driver {
 public:
  Driver(PassContext& context, std::span<const ActiveRule> rules);

  /// The model must be sorted, and is sorted again afterwards.
  void run();

 private:
  /// Returns the number of rewrites.
  size_t sweep(bool withLateRules);
  void refresh(Node& node);
  bool rewrite(Node& node, bool withLateRules);

  PassContext& context_;
  Worklist worklist_;
  Rewriter rewriter_;
  std::array<std::vector<const ActiveRule*>, kOpCount> rulesByRoot_;
  /// Rewrites left before we take it that rules are undoing each other.
  size_t budget_ = 0;
  std::string_view lastRule_;
  Stopwatch::Clock ruleClock_ = Stopwatch::Clock::Fine;
};

}  // namespace onnxopt
