#pragma once

#include <map>
#include <span>
#include <string_view>
#include <vector>

#include "ir/builder/builder.h"
#include "passes/framework/rule.h"

namespace onnxopt {

class Worklist;
struct PassContext;
class Evaluator;

/// A reason for Rewriter::noteSkipped.
inline constexpr std::string_view kSkippedForMissingData = "their data is missing";

/// How rules edit the graph. It builds in front of the rule's root, queues what an edit affects,
/// and erases what an edit leaves unread once the rule has returned.
class Rewriter : public Builder {
 public:
  Rewriter(PassContext& context, Worklist& worklist);

  /// Makes every reader of `old`, graph outputs included, read `replacement`, which must hold the
  /// same value and must not depend on `old`.
  void replace(Value* old, Value* replacement);
  /// replace, for each output. Null skips an output that nothing reads.
  void replaceNode(Node& node, const Values& replacements);

  // Edits in place, after which the node's outputs must still hold the same values. To compute
  // something else, use createLike.
  void setInput(Node& node, size_t index, Value* value);
  void setInputs(Node& node, const Values& values);
  void setAttribute(Node& node, std::string_view name, AttributeValue value);
  void removeAttribute(Node& node, std::string_view name);
  /// Reports an edit that was made on the IR directly, such as omitting an output.
  void changed(Node& node);
  /// Reports that `value` lost a reader through such an edit.
  void released(Value* value);

  /// Whether a rewrite may add constants of `newBytes` when the nodes in `removed` go, and with
  /// them the constants that only they read.
  bool affords(uint64_t newBytes, std::span<const Node* const> removed) const;
  bool affords(uint64_t newBytes, std::initializer_list<const Node*> removed) const {
    return affords(newBytes, std::span(removed.begin(), removed.size()));
  }
  /// The bytes of the constants that only the nodes in `removed` read.
  static uint64_t bytesReleasedBy(std::span<const Node* const> removed);
  /// Whether a weight of this size may be transposed, sliced or concatenated: beyond the fold limit
  /// that takes a pass that relayoutsWeights.
  bool mayRelayout(uint64_t bytes) const;
  uint64_t foldLimit() const;

  /// Counts `node` in the summary if it survives. `reason` is a literal that completes
  /// "3 nodes were left because ...".
  /// `foldLimitNeeded` is the limit under which the node would go, if that is the reason.
  void noteSkipped(const Node& node, std::string_view reason, uint64_t foldLimitNeeded = 0);
  /// Adds to a figure of the report.
  void count(std::string_view figure, double amount);
  Evaluator& evaluator() const;
  const PassOptions& options() const;

 private:
  friend class Driver;
  /// Thrown through a rule that creates an avoided operator before it has edited anything.
  struct Declined {};

  /// Calls the rule, and takes it to have declined if it would add an avoided operator.
  bool attempt(const Rule& rule, Node& root);
  void created(Node& node) override;
  void created(Value& constant) override;
  void erase(Node& node);
  void eraseOrphans();
  void reportSkipped() const;

  PassContext& context_;
  Worklist& worklist_;
  /// The operator that the current rule started from, until that rule's first edit.
  std::optional<Op> uneditedRoot_;
  /// Values that lost a reader, or never had one, during the current rule.
  std::vector<Value*> orphans_;
  struct Skipped {
    const Node* node;
    std::string_view reason;
    uint64_t foldLimitNeeded;
  };
  std::map<uint32_t, Skipped> skipped_;
};

}  // namespace onnxopt
