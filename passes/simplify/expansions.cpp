#include "passes/simplify/expansions.h"

#include <algorithm>

#include "ir/ops/operands.h"
#include "ir/shape/native_shapes.h"
#include "ir/tensor/movement.h"
#include "passes/consumers/consumer_faults.h"
#include "passes/framework/match.h"
#include "passes/framework/reshaping.h"
#include "passes/framework/rewriter.h"

namespace onnxopt::simplify {
namespace {

constexpr size_t kMostExpandedOperands = 8;

/// The one element of a ConstantOfShape, as a scalar. Null if it is malformed.
TensorPtr elementOf(const Node& constantOfShape) {
  const auto* value = constantOfShape.attribute<TensorPtr>("value");
  if (value == nullptr) return Tensor::scalar(DType::Float, 0);
  return (*value)->elementCount() == 1 ? (*value)->reshaped({}) : nullptr;
}

bool onlyPrependsOnes(const Node& node) {
  const Dims* input = node.input(0)->shape();
  const Dims* output = node.output()->shape();
  if (input == nullptr || output == nullptr || input->size() >= output->size()) return false;
  Dims padded(output->size() - input->size(), 1);
  padded.insert(padded.end(), input->begin(), input->end());
  return padded == *output;
}

/// If `node` only broadcasts something, the shape of that.
std::optional<Dims> shapeBefore(const Node* node) {
  if (node == nullptr) return std::nullopt;
  if (node->is(Op::ConstantOfShape)) {
    return elementOf(*node) != nullptr ? std::optional(Dims()) : std::nullopt;
  }
  const bool broadcasts =
      node->is(Op::Expand) || (isReshaping(node->op()) && onlyPrependsOnes(*node));
  return broadcasts ? node->input(0)->type.shape : std::nullopt;
}

/// The value that shapeBefore describes.
Value* valueBefore(const Node& node, Builder& builder) {
  return node.is(Op::ConstantOfShape) ? builder.constant(elementOf(node)) : node.input(0);
}

/// MatMul broadcasts only the axes in front of its matrices.
bool matMulKeepsShape(const Node& matMul, size_t index, const Dims& narrow) {
  const Dims& wide = *matMul.input(index)->shape();
  const Dims& other = *matMul.input(1 - index)->shape();
  const Dims& output = *matMul.output()->shape();
  if (std::min({narrow.size(), wide.size(), other.size(), output.size()}) < 2) return false;
  const auto batchOf = [](const Dims& shape) { return Dims(shape.begin(), shape.end() - 2); };
  const bool isBareWeight = index == 1 && narrow.size() == 2;
  if (!isBareWeight && risksFault("empty-batch", matMul)) return false;
  return std::ranges::equal(std::span(narrow).last(2), std::span(wide).last(2)) &&
         broadcastShapes(batchOf(narrow), batchOf(other)) == batchOf(output);
}

/// Whether the output of `node` would be as large with `narrow` as the shape of operand `index`.
bool keepsShapeWith(const Node& node, size_t index, Dims narrow) {
  const auto isRanked = [](const Use& use) { return use.value()->shape() != nullptr; };
  if (node.output()->shape() == nullptr || !std::ranges::all_of(node.operands(), isRanked)) {
    return false;
  }
  if (node.is(Op::MatMul)) return matMulKeepsShape(node, index, narrow);
  if (node.is(Op::Expand)) {
    const std::optional<Dims> target = contentsOf(node.input(1));
    return index == 0 && target && broadcastShapes(narrow, *target) == *node.output()->shape();
  }
  for (const Use& use : node.operands()) {
    if (use.index() != index) narrow = broadcastShapes(narrow, *use.value()->shape());
  }
  return narrow == *node.output()->shape();
}

// Add(x: [b, h, s, s], Expand(mask: [b, 1, 1, s])) -> Add(x, mask)
//
// The reader repeats its operands just as the Expand did, so only its shape could change, and that
// is proven not to. A ConstantOfShape becomes a scalar, and an Unsqueeze of leading axes goes too.
bool bypassExpansion(Node& node, Rewriter& rewriter) {
  // Loading lets Expand and MatMul have surplus inputs, which may be empty.
  if (node.inputCount() > (isBroadcasting(node.op()) ? kMostExpandedOperands : 2)) return false;
  for (size_t i = 0; i < node.inputCount(); ++i) {
    const Node* expansion = node.input(i)->producer();
    const std::optional<Dims> narrow = shapeBefore(expansion);
    if (!narrow || !keepsShapeWith(node, i, *narrow)) continue;
    if (i == 1 && risksFault("zero-divisor", node) && fillOf(node.input(i)).value_or(0) == 0)
      continue;
    if (node.is(Op::Mul) && risksFault("rotary-table-rank", *expansion)) continue;
    rewriter.setInput(node, i, valueBefore(*expansion, rewriter));
    return true;
  }
  return false;
}

/// The elementwise nodes below an expansion that could work on its small input instead.
class Downstream {
 public:
  Downstream(const Node& expansion, Dims narrow)
      : graph_(expansion.graph()), narrow_(std::move(narrow)), values_{expansion.output()} {}

  /// Takes in as many readers as leave a single result to expand. False if there are none, or so
  /// many that moving through them bit by bit could take quadratic time.
  bool close() {
    size_t closedSize = 0;
    while (const Node* next = findReader()) {
      if (values_.size() > kMostNodes) return false;
      const bool othersStayInside = std::ranges::all_of(values_, [&](const Value* value) {
        return value->useCount() <= kMostReaders &&
               std::ranges::all_of(value->uses(), [&](const Use& use) {
                 return &use.user() == next || contains(use.user().output());
               });
      });
      values_.push_back(next->output());
      if (othersStayInside) closedSize = values_.size();
    }
    values_.resize(closedSize);
    return closedSize > 0;
  }

  Value* result() const { return values_.back(); }

  /// Repeats the nodes with `source` for the expansion. Returns the counterpart of result().
  Value* rebuild(Builder& builder, Value* source) const {
    Values copies{source};
    for (const Value* value : std::span(values_).subspan(1)) {
      Values inputs = value->producer()->inputs();
      for (Value*& input : inputs) {
        if (contains(input)) input = copies[std::ranges::find(values_, input) - values_.begin()];
      }
      copies.push_back(builder.createLike(*value->producer(), inputs).output());
    }
    return copies.back();
  }

 private:
  static constexpr size_t kMostNodes = 16;
  static constexpr size_t kMostReaders = 4;

  bool contains(const Value* value) const {
    return std::ranges::find(values_, value) != values_.end();
  }

  const Node* findReader() const {
    for (const Value* value : values_) {
      if (value->useCount() > kMostReaders) return nullptr;
      for (const Use& use : value->uses()) {
        if (accepts(use.user())) return &use.user();
      }
    }
    return nullptr;
  }

  bool accepts(const Node& node) const {
    if (!isElementwise(node.op()) || node.is(Op::Identity) || &node.graph() != &graph_ ||
        node.inputCount() > kMostExpandedOperands || contains(node.output())) {
      return false;
    }
    // Expanding to an empty tensor may be all that keeps an integer from being divided by 0.
    if (risksFault("zero-divisor", node)) return false;
    const auto staysSmall = [&](const Use& use) {
      return contains(use.value()) || broadcastsInto(use.value(), narrow_);
    };
    // The values must stay in the order in which they are computed.
    const auto readsNode = [&](const Value* value) {
      return std::ranges::count(value->producer()->operands(), node.output(), &Use::value) > 0;
    };
    return std::ranges::all_of(node.operands(), staysSmall) &&
           std::ranges::none_of(values_, readsNode);
  }

  const Graph& graph_;
  Dims narrow_;
  Values values_;
};

/// Whether an Expand to `target` that gave `value` would stand in front of one that it cannot join.
/// A queue of those would take turns to move, a node at a time.
bool wouldQueue(const Value* value, const Value* target) {
  const auto blocks = [&](const Use& use) {
    const Value* other = use.user().input(1);
    return use.user().is(Op::Expand) && other != target &&
           !(other->isConstant() && target->isConstant());
  };
  return value->useCount() <= kMostSiblings && std::ranges::any_of(value->uses(), blocks);
}

// Sub(1, Cast(Expand(mask, shape))) -> Expand(Sub(1, Cast(mask)), shape)
//
// Broadcasting is associative and commutes with elementwise work, which now is done once for each
// distinct element. The number of nodes stays, and the Expand gets nearer to a reader that can do
// without it.
bool sinkExpansion(Node& expansion, Rewriter& rewriter) {
  std::optional<Dims> narrow = shapeBefore(&expansion);
  if (!narrow || !rewriter.has(Op::Expand)) return false;
  Downstream downstream(expansion, std::move(*narrow));
  if (!downstream.close() || !hasKernel(Op::Expand, downstream.result()->dtype(), rewriter.opset()))
    return false;
  Value* target = expansion.input(expansion.is(Op::Expand) ? 1 : 0);
  if (wouldQueue(downstream.result(), target)) return false;
  rewriter.setInsertionPoint(expansion.graph(), downstream.result()->producer());
  Value* small = downstream.rebuild(rewriter, valueBefore(expansion, rewriter));
  rewriter.replace(downstream.result(), rewriter.create(Op::Expand, {small, target}));
  return true;
}

// Expand(Expand(x, [1, 4]), [3, 1]) -> Expand(x, [3, 4])
bool mergeExpands(Node& outer, Rewriter& rewriter) {
  const Node* inner = outer.input(0)->producerIf(Op::Expand);
  if (inner == nullptr) return false;
  if (inner->input(1) == outer.input(1)) {
    rewriter.replaceNode(outer, {outer.input(0)});
    return true;
  }
  const auto first = intsOf(inner->input(1));
  const auto second = intsOf(outer.input(1));
  const auto both = first && second ? broadcastDims(*first, *second) : std::nullopt;
  if (!both) return false;
  rewriter.setInputs(outer, {inner->input(0), rewriter.list(*both)});
  return true;
}

// Tile(x: [1, n], [k, 1]) -> Expand(x, [k, 1])
//
// Repeating only axes of size 1 is broadcasting, which the rules above may then remove.
bool replaceTile(Node& tile, Rewriter& rewriter) {
  const Dims* shape = tile.input(0)->shape();
  const std::optional<Dims> repeats = contentsOf(tile.input(1));
  const auto broadcasts = [](Dim size, Dim count) { return size == 1 || count == 1; };
  if (!rewriter.has(Op::Expand) || shape == nullptr || !repeats ||
      !std::ranges::equal(*shape, *repeats, broadcasts) ||
      !hasKernel(Op::Expand, tile.input(0)->dtype(), rewriter.opset())) {
    return false;
  }
  rewriter.replaceNode(tile, {rewriter.create(Op::Expand, tile.inputs())});
  return true;
}

}  // namespace

void addExpansionRules(RuleSet& rules) {
  // Expand came with opset 8, and so did broadcasting in Sum, Mean, Min and Max.
  constexpr int kOpset = 8;
  /// The reader is an elementwise operator, Expand or MatMul, and may also skip an Unsqueeze of
  /// leading axes. Its shape stays. For MatMul, only batch axes that cannot be empty. An integer
  /// divisor must be one constant other than 0.
  rules.add({.name = "bypass-expansion",
             .summary = "Skip an Expand or ConstantOfShape whose reader broadcasts anyway",
             .roots = opsWhere(
                 [](Op op) { return isBroadcasting(op) || op == Op::Expand || op == Op::MatMul; }),
             .apply = bypassExpansion,
             .minOpset = kOpset});
  rules.add({.name = "merge-expands",
             .summary = "Join two Expands whose targets are constant or the same",
             .roots = {Op::Expand},
             .apply = mergeExpands,
             .minOpset = kOpset});
  /// ConstantOfShape too. Up to 16 of them, with one result. Not integer Div or Mod.
  rules.add({.name = "sink-expansion",
             .summary = "Expand after elementwise operators instead of before",
             .roots = {Op::ConstantOfShape, Op::Expand},
             .apply = sinkExpansion,
             .minOpset = kOpset});
  rules.add({.name = "replace-tile",
             .summary = "Use Expand for a Tile that repeats only axes of size 1",
             .roots = {Op::Tile},
             .apply = replaceTile,
             .minOpset = kOpset});
}

}  // namespace onnxopt::simplify
