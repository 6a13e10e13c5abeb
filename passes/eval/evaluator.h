#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "ir/model.h"
#include "passes/eval/work_budget.h"

namespace onnxopt {

/// Computes what a node gives for constant inputs: natively for shape arithmetic and data movement,
/// and otherwise with ONNX Runtime, which starts on first need.
class Evaluator {
 public:
  /// `threads` is 0 for all cores. Results do not depend on it.
  explicit Evaluator(unsigned threads = 0);
  Evaluator(const Evaluator&) = delete;
  Evaluator& operator=(const Evaluator&) = delete;
  ~Evaluator();

  unsigned threads() const;
  /// What is left for all Interpreters together. Unlimited at first.
  WorkBudget& budget() { return budget_; }

  /// One tensor per output, given one per input; null stands for one that is left out. Absent if
  /// data is missing, or if the node cannot be run, would fail, or would give a result that dwarfs
  /// its inputs. Control flow and sequences are the Interpreter's.
  std::optional<std::vector<TensorPtr>> evaluate(const Node& node,
                                                 std::span<const TensorPtr> inputs);

 private:
  struct State;
  std::unique_ptr<State> state_;
  WorkBudget budget_;
};

}  // namespace onnxopt
