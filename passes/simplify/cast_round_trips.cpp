#include "passes/simplify/cast_round_trips.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <vector>

#include "ir/ops/operands.h"
#include "passes/consumers/consumer_faults.h"
#include "passes/framework/match.h"
#include "passes/framework/rewriter.h"

namespace onnxopt::simplify {
namespace {

/// Whether the node that reads `use` only moves the elements of that operand into its results.
bool isMovedOperand(const Use& use) {
  const Node& node = use.user();
  switch (node.op()) {
    case Op::Concat:
      return true;
    case Op::Where:
      return use.index() > 0;
    case Op::Pad:
      return use.index() == 0 || use.index() == 2;
    case Op::ScatterElements:
    case Op::ScatterND:
      return use.index() != 1 && node.stringAttribute("reduction", "none") == "none";
    default:
      return use.index() == 0 && onlyCopies(node.op());
  }
}

bool canMove(const Node& node, DType dtype) {
  const Op op = node.op();
  const int64_t opset = node.model().opset();
  if (!hasKernel(op, dtype, opset) || (op == Op::Flatten && opset < 9 && !isFloat(dtype)))
    return false;
  if (isReshaping(op) || isRelayout(op) || op == Op::Gather) return true;
  // The other operators have kernels for fewer types.
  if (dtype == DType::Float || dtype == DType::Float16) return true;
  return (dtype == DType::Int32 || dtype == DType::Int64) && opset >= 11 &&
         op != Op::DepthToSpace && op != Op::SpaceToDepth;
}

/// Connected nodes that only move elements. All their data is constant or widened from one type
/// without loss, and all that leaves them is cast back to that type.
class WidenedMoves {
 public:
  explicit WidenedMoves(const Node& narrowing, Rewriter& rewriter)
      : dtype_(narrowing.output()->dtype()), graph_(narrowing.graph()), rewriter_(rewriter) {}

  bool findFrom(Node* move) { return addMove(move) && hasWidening_; }

  /// Makes the same moves in the narrow type, in place of the Casts at their ends.
  void narrow() {
    for (Node* cast : narrowings_) rewriter_.replaceNode(*cast, {narrowed(cast->input(0))});
  }

 private:
  static constexpr size_t kMostMoves = 16;

  bool addMove(Node* node) {
    if (std::ranges::count(moves_, node) > 0) return true;
    if (node == nullptr || &node->graph() != &graph_ || moves_.size() == kMostMoves ||
        node->inputCount() > kMostSiblings || node->outputCount() > kMostSiblings ||
        std::ranges::none_of(node->operands(), isMovedOperand) || !canMove(*node, dtype_)) {
      return false;
    }
    moves_.push_back(node);
    const auto acceptsOperand = [&](const Use& use) {
      return use.value() == nullptr || !isMovedOperand(use) || addSource(use.value());
    };
    const auto acceptsReaders = [&](const Value* output) {
      return output == nullptr ||
             (output->useCount() <= kMostSiblings &&
              std::ranges::all_of(output->uses(), [&](const Use& use) { return addReader(use); }));
    };
    return std::ranges::all_of(node->operands(), acceptsOperand) &&
           std::ranges::all_of(node->outputs(), acceptsReaders);
  }

  bool addSource(const Value* value) {
    if (const TensorPtr& constant = value->constant())
      return !constant->isMissing() && constant->byteSize() <= rewriter_.foldLimit();
    const Node* cast = value->producerIf(Op::Cast);
    if (cast == nullptr) return addMove(value->producer());
    hasWidening_ = true;
    return cast->input(0)->dtype() == dtype_ && isLossless(dtype_, value->dtype());
  }

  bool addReader(const Use& use) {
    Node& reader = use.user();
    if (!reader.is(Op::Cast)) return isMovedOperand(use) && addMove(&reader);
    narrowings_.push_back(&reader);
    return reader.output()->dtype() == dtype_;
  }

  Value* narrowed(Value* value) {
    if (value->isConstant()) return rewriter_.cast(value, dtype_);
    Node& node = *value->producer();
    if (node.is(Op::Cast)) return node.input(0);
    if (!copies_.contains(&node)) {
      Values inputs = node.inputs();
      for (const Use& use : node.operands()) {
        if (use.value() == nullptr || !isMovedOperand(use)) continue;
        rewriter_.setInsertionPoint(node.graph(), &node);
        inputs[use.index()] = narrowed(use.value());
      }
      rewriter_.setInsertionPoint(node.graph(), &node);
      copies_.emplace(&node, &rewriter_.createLike(node, inputs));
    }
    return copies_.at(&node)->output(value->index());
  }

  DType dtype_;
  const Graph& graph_;
  Rewriter& rewriter_;
  std::vector<Node*> moves_;
  std::vector<Node*> narrowings_;
  bool hasWidening_ = false;
  absl::flat_hash_map<const Node*, Node*> copies_;
};

// Cast<to = T>(Concat(Cast(a: T), Reshape(Cast(b: T)))) -> Concat(a, Reshape(b))
//
// A Cast commutes with moving elements, and undoes one that lost nothing.
bool dropCastRoundTrip(Node& narrowing, Rewriter& rewriter) {
  WidenedMoves moves(narrowing, rewriter);
  if (!moves.findFrom(narrowing.input(0)->producer())) return false;
  moves.narrow();
  return true;
}

}  // namespace

void addCastRoundTripRules(RuleSet& rules) {
  /// Such as reshapes, Slice, Concat, Split, Pad and Where. Each operand is a constant or was
  /// widened without loss, and each result is narrowed again. Up to 16 nodes between.
  rules.add({.name = "drop-cast-round-trip",
             .summary = "Remove Casts that cancel around operators that only move elements",
             .roots = {Op::Cast},
             .apply = dropCastRoundTrip});
}

}  // namespace onnxopt::simplify
