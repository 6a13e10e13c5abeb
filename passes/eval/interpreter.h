#pragma once

#include <absl/container/flat_hash_map.h>

#include <vector>

#include "passes/eval/evaluator.h"
#include "passes/eval/sequences.h"

namespace onnxopt {

/// Runs nodes that depend only on constants, and remembers their results.
///
/// It walks control flow itself, so that each node within is screened, and so that the limit on
/// work is a count and gives the same answer on every machine.
class Interpreter {
 public:
  explicit Interpreter(Evaluator& evaluator) : evaluator_(evaluator) {}

  /// Runs those of `nodes` whose results it does not have yet, in order. Each operand must be a
  /// constant or the result of an earlier node. Returns the node that failed, or null.
  const Node* run(std::span<Node* const> nodes);

  /// Null unless `value` is a constant or a tensor that it has computed.
  TensorPtr tensorOf(const Value* value) const { return datumOf(value).tensor; }

  void forget(const Value* value);
  /// Forgets everything if it holds more than `bytes`.
  void shrinkTo(uint64_t bytes);

 private:
  Datum datumOf(const Value* value) const;
  void remember(const Value* value, Datum datum);
  bool spend(uint64_t steps, uint64_t bytes);

  bool runNode(const Node& node);
  std::optional<Data> runGraph(const Graph* graph, const Data& inputs);
  std::optional<Data> compute(const Node& node, const Data& inputs);
  std::optional<Data> runOperator(const Node& node, const Data& inputs);
  std::optional<Data> runLoop(const Node& node, const Data& inputs);
  std::optional<Data> runScan(const Node& node, const Data& inputs);
  std::optional<Data> runSequenceMap(const Node& node, const Data& inputs);

  Evaluator& evaluator_;
  absl::flat_hash_map<const Value*, Datum> results_;
  uint64_t heldBytes_ = 0;
  /// The budget that the current call of run has left.
  WorkBudget left_;
};

}  // namespace onnxopt
