#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstddef>
#include <optional>
#include <tuple>
#include <utility>
#include <vector>

#include "passes/framework/resizing.h"
#include "passes/framework/rewriter.h"
#include "passes/narrow/cut.h"
#include "passes/shapes/input_dimensions.h"

namespace onnxopt::narrow {

/// About the arithmetic that a runtime does in the time that it takes to start a node.
inline constexpr double kFlopsPerNode = 200'000;

/// How far up to move a cut of a value that has one reader.
///
/// The region grows from that reader upwards. A node joins if it is independent along the cut axis,
/// and if the region reads all its results, and reads them cut. What the region reads from outside
/// is its frontier, and that is where the cut moves to. Of all the stages of this growth, the plan
/// keeps the one that saves most.
class Plan {
 public:
  Plan(Value* wide, const Cut& cut, const InputDimensions& inputs);

  /// The estimated arithmetic that it saves, less the price of the nodes that it adds.
  double gain() const { return gain_; }
  bool pays() const { return gain_ > kFlopsPerNode; }
  /// The gain if the region ended with `last`, and its nodes did only `share` of their work.
  double gainUpTo(const Node* last, double share) const;
  /// The nodes to compute on less, each after its readers.
  std::vector<const Node*> nodes() const;
  /// The constants that get cut.
  std::vector<const Value*> cutConstants() const;

  /// Builds what Cut::apply would make of the wide value, at the rewriter's place.
  Value* build(Rewriter& rewriter) const;
  /// Lets each Shape that would keep a wide value alive read the model's inputs instead.
  void releaseShapes(Rewriter& rewriter) const;

 private:
  /// A value that the region reads cut.
  struct Operand {
    Value* value;
    AxisPart part;
    /// False where its dimension may be a 1 that broadcasts.
    bool hasExtent;
    size_t reads = 0;
  };
  /// A node of the region. Its inputs and outputs are indices into operands_, where they are cut.
  struct Step {
    const Node* node;
    AxisPart part;
    std::vector<std::optional<size_t>> inputs = {};
    std::vector<std::optional<size_t>> outputs = {};
    /// The saving and the price up to this step. The price is infinite if the cut cannot stay here.
    double saving = 0;
    double price = 0;
  };
  using Reads = absl::InlinedVector<std::pair<size_t, Operand>, 3>;

  size_t read(const Operand& operand);
  double priceOf(const Operand& operand) const;
  bool canCut(const Operand& operand) const;
  bool isMovableShape(const Node& node) const;
  bool isReadOnlyCut(const Operand& operand) const;
  std::optional<Step> stepFor(const Operand& operand) const;
  std::optional<Reads> readsOf(const Step& step) const;
  Resizing resizingOf(const Step& step, const AxisPart* operandPart) const;
  void join(Step step, const Reads& reads);
  Values rebuild(const Step& step, Values inputs, Builder& builder) const;

  Cut cut_;
  const InputDimensions* inputs_;
  Graph* graph_;
  std::vector<Operand> operands_;
  absl::flat_hash_map<std::tuple<const Value*, size_t, Dim>, size_t> operandIndices_;
  std::vector<Step> steps_;
  /// Operands whose producers may have become ready to join.
  std::vector<size_t> pending_;
  /// The saving and the price of the region as far as it has grown.
  double saving_ = 0;
  double price_ = 0;
  size_t uncuttableCount_ = 0;
  double gain_ = 0;
};

}  // namespace onnxopt::narrow
