#include "passes/padding/packer.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>
#include <utility>

#include "ir/clone.h"
#include "ir/ops/operands.h"
#include "ir/shape/contents.h"
#include "ir/structure.h"
#include "passes/consumers/consumer_faults.h"
#include "passes/framework/resizing.h"
#include "passes/padding/attention_masks.h"
#include "passes/padding/embedding.h"
#include "passes/padding/real_tokens.h"
#include "passes/padding/row_loop.h"
#include "passes/padding/token_index.h"

namespace onnxopt::padding {
namespace {

bool isInfinite(const TensorPtr& tensor) {
  return tensor != nullptr && tensor->elementCount() == 1 && isFloat(tensor->dtype()) &&
         std::isinf(tensor->uniformValue().value_or(0));
}

/// A model that masks with infinity gets NaN from a softmax over nothing but padding.
bool masksWithInfinity(const Model& model) {
  for (const Node& node : model.graph().nodes()) {
    const auto* fill = node.is(Op::ConstantOfShape) ? node.attribute<TensorPtr>("value") : nullptr;
    if (fill != nullptr && isInfinite(*fill)) return true;
  }
  return std::ranges::any_of(model.constants(),
                             [](const Value* value) { return isInfinite(value->constant()); });
}

class Packer {
 public:
  Packer(const PackingPlan& plan, const TokenFlags& flags, bool guardsAgainstNaN)
      : graph_(plan.layouts->graph()),
        layouts_(*plan.layouts),
        builder_(graph_, plan.nodes.front().node),
        index_(builder_, inPickedRows(flags), layouts_),
        guardsAgainstNaN_(guardsAgainstNaN) {}

  void run(std::span<const PackedNode> plan, std::span<const TokenOutput> outputs) {
    for (const PackedNode& packed : plan) add(packed);
    unmaskPaddedQueries(builder_, index_, layouts_);
    for (const TokenOutput& output : outputs) zeroPaddingIn(output);
    for (auto packed = plan.rbegin(); packed != plan.rend(); ++packed) retire(*packed);
  }

 private:
  TokenFlags inPickedRows(const TokenFlags& flags) {
    Value* rows = layouts_.pickedRows();
    if (rows == nullptr) return flags;
    return {builder_.create(Op::Gather, {flags.real, rows}),
            builder_.create(Op::Gather, {flags.computed, rows}), flags.inFull};
  }

  /// Builds the packed form of a node beside it.
  void add(const PackedNode& plan) {
    Node& node = *plan.node;
    builder_.setInsertionPoint(graph_, &node);
    if (plan.attention) {
      packed_[node.output()] = attend(*plan.attention, plan.tokenAxes);
      return;
    }
    Values operands = node.inputs();
    for (size_t i = 0; i < operands.size(); ++i) {
      if (plan.operands[i] == OperandUse::Packed) {
        // The ids have no layout, and match the embedding's.
        operands[i] =
            packed(operands[i], layouts_.tokenAxesOf(operands[i]).value_or(plan.tokenAxes));
      } else if (plan.operands[i] == OperandUse::Spread) {
        operands[i] = spread(operands[i], *node.output(), plan.tokenAxes);
      }
    }
    const Node& twin = buildTwin(node, operands, plan.tokenAxes);
    for (size_t i = 0; i < node.outputCount(); ++i) {
      const Value* result = node.output(i);
      if (result == nullptr) continue;
      if (!result->name.empty()) twin.output(i)->name = result->name + "_packed";
      packed_[result] = twin.output(i);
    }
  }

  /// Row by row or on the padded batch, as TokenIndex::attendsAtOnce decides at run time.
  Value* attend(const RowAttention& attention, TokenAxes tokenAxes) {
    const auto pack = [&](Value* value) { return packed(value, *layouts_.tokenAxesOf(value)); };
    Builder byRow(graph_.model().newGraph());
    Builder atOnce(graph_.model().newGraph());
    byRow.graph().name = "attention_by_row";
    atOnce.graph().name = "attention_padded";
    byRow.graph().addOutput(buildRowLoop(byRow, index_, layouts_, attention, pack), {});

    Cloner cloner(graph_.model());
    for (const RowTensor& tensor : attention.tensors) {
      Value* value = tensor.value;
      if (cloner.lookup(value) != value) continue;
      if (tensor.source == RowTensor::Source::Tokens) {
        cloner.map(value, index_.unpack(atOnce, pack(value), *layouts_.tokenAxesOf(value),
                                        *value->shape()));
      } else if (tensor.source == RowTensor::Source::Computed) {
        cloner.cloneNode(*value->producer(), atOnce.graph());
      }
    }
    Value* result = attention.tensors.back().value;
    atOnce.graph().addOutput(
        index_.pack(atOnce, cloner.lookup(result), tokenAxes, featuresOf(*result, tokenAxes)), {});
    // A NaN in the stand-in would spread to every row of the padded batch.
    return builder_.create(Op::If, {index_.attendsAtOnce(/*mayHavePadding=*/!guardsAgainstNaN_)},
                           {{"then_branch", &atOnce.graph()}, {"else_branch", &byRow.graph()}});
  }

  void zeroPaddingIn(const TokenOutput& output) {
    builder_.setInsertionPoint(graph_);
    Value* padded = graph_.output(output.index);
    Value* zeroed = nullptr;
    if (const std::optional<TokenAxes> tokenAxes = layouts_.tokenAxesOf(padded)) {
      Value* real = index_.besidePacked(index_.flags().real, *tokenAxes, *padded->rank());
      Value* kept = keepWhere(real, packed(padded, *tokenAxes), padded->dtype());
      zeroed = index_.unpack(builder_, kept, *tokenAxes, *padded->shape());
    } else {
      Value* real = index_.besidePadded(index_.flags().real, output.layout, *padded->rank());
      zeroed = keepWhere(real, padded, padded->dtype());
    }
    graph_.returnNode().setInput(output.index, zeroed);
  }

  /// Erases a node that was added, after all those that follow it.
  void retire(const PackedNode& plan) {
    Node& node = *plan.node;
    builder_.setInsertionPoint(graph_, &node);
    for (Value* result : node.outputs()) {
      if (result == nullptr) continue;
      answerShapeReads(*result);
      if (result->isUnused()) continue;
      Value* padded = index_.unpack(builder_, packed_.at(result), plan.tokenAxes, *result->shape());
      padded->name = result->name;
      result->replaceAllUsesWith(padded);
    }
    graph_.eraseNode(node);
    if (plan.attention) retireWithin(*plan.attention);
  }

  /// Erases the padded form of an attention, so that its operands are not unpacked for it.
  void retireWithin(const RowAttention& attention) {
    for (auto tensor = attention.tensors.rbegin(); tensor != attention.tensors.rend(); ++tensor) {
      Node* node = tensor->value->producer();
      const bool isOwn = tensor->source == RowTensor::Source::Computed && node != nullptr &&
                         !node->isErased() && &node->graph() == &graph_ &&
                         layouts_.layoutOf(tensor->value) != nullptr;
      if (!isOwn) continue;
      builder_.setInsertionPoint(graph_, node);
      answerShapeReads(*tensor->value);
      if (node->isUnused()) graph_.eraseNode(*node);
    }
  }

  /// As packing keeps the rank, only the operators that name sizes or leading axes change.
  Node& buildTwin(const Node& node, const Values& operands, TokenAxes tokenAxes) {
    if (isReshaping(node.op()) || node.is(Op::Expand)) {
      const Ints shape = TokenIndex::packedShape(tokenAxes, featuresOf(*node.output(), tokenAxes));
      Dims to(shape.begin(), shape.end());
      to[tokenAxes.leadingAxes - 1] = node.is(Op::Expand) ? 1 : Dim();
      const auto listOf = [&](std::span<const Dim> dims) { return index_.list(dims); };
      return *rebuildResized(builder_, node, operands[0], {{}, to}, listOf)->producer();
    }
    if (node.is(Op::Transpose)) {
      Ints permutation = *permutationOf(node);
      std::iota(permutation.begin(), permutation.begin() + tokenAxes.leadingAxes, 0);
      return builder_.createLike(node, operands, {{"perm", permutation}});
    }
    return builder_.createLike(node, operands);
  }

  Value* packed(Value* value, TokenAxes tokenAxes) {
    Value*& result = packed_[value];
    if (result != nullptr) return result;
    result = index_.pack(builder_, value, tokenAxes, featuresOf(*value, tokenAxes));
    if (guardsAgainstNaN_ && isFloat(value->dtype())) {
      Value* isNumber = builder_.create(Op::Not, {builder_.create(Op::IsNaN, {result})});
      Value* isToken = index_.besidePacked(index_.flags().computed, tokenAxes, *value->rank());
      Value* keep = builder_.create(Op::Or, {isNumber, isToken});
      result = keepWhere(keep, result, value->dtype());
    }
    return result;
  }

  /// Packs `value` as it would be broadcast against `like`.
  Value* spread(Value* value, const Value& like, TokenAxes tokenAxes) {
    Dims target = *like.shape();
    std::fill(target.begin() + tokenAxes.leadingAxes, target.end(), 1);
    Value*& result = spread_[{value, target, tokenAxes.leadingAxes, tokenAxes.isSequenceMajor}];
    if (result != nullptr) return result;
    Ints features;
    for (int64_t axis = static_cast<int64_t>(tokenAxes.leadingAxes) - std::ssize(target); axis < 0;
         ++axis) {
      features.push_back(dimensionOf(value, axis).constant().value_or(1));
    }
    // Only the numbers of its rows are broadcast: also where the shape seems to fit already, as
    // InputAssumptions may have mistaken a 1.
    const auto [table, numbers] = asLookup(value, features);
    Value* padded = builder_.create(
        Op::Expand, {numbers, index_.list(std::span(target).first(tokenAxes.leadingAxes))});
    result = builder_.create(Op::Gather, {table, index_.pack(builder_, padded, tokenAxes, {})});
    return result;
  }

  /// A table with rows of `features`, and the indices into it that give `value`.
  std::pair<Value*, Value*> asLookup(Value* value, const Ints& features) {
    const int64_t leading = std::ssize(*value->shape()) - std::ssize(features);
    const Node* lookup = value->producerIf(Op::Gather);
    if (lookup != nullptr && axisOf(*lookup) == 0 && lookup->input(1)->rank() == leading) {
      return {lookup->input(0), lookup->input(1)};
    }
    Value* numbers = builder_.scalar(DType::Int64, 0);
    for (int64_t axis = 0; axis < leading; ++axis) {
      Value* size = builder_.dimensions(value, axis, axis + 1);
      Value* starts = builder_.create(Op::Mul, {builder_.unsqueeze(numbers, {axis}), size});
      numbers = builder_.create(Op::Add, {starts, index_.countTo(size)});
    }
    return {builder_.reshape(value, TokenIndex::packedShape({1}, features)), numbers};
  }

  /// `x` where `condition` holds, and zero elsewhere. Multiplying would let NaN through.
  Value* keepWhere(Value* condition, Value* x, DType dtype) {
    if (!hasKernel(Op::Where, dtype, builder_.opset())) {
      Value* wide = keepWhere(condition, builder_.cast(x, DType::Int64), DType::Int64);
      return builder_.cast(wide, dtype);
    }
    return builder_.create(Op::Where, {condition, x, builder_.scalar(dtype, 0)});
  }

  /// Nothing is unpacked only to be measured.
  void answerShapeReads(const Value& value) {
    std::vector<Node*> reads;
    for (const Use& use : value.uses()) {
      if (use.user().is(Op::Shape) && use.user().output() != nullptr) reads.push_back(&use.user());
    }
    for (Node* read : reads) {
      const std::optional<Dims> dims = dimensionsReadBy(*read);
      if (!dims || !index_.canList(*dims)) continue;
      read->output()->replaceAllUsesWith(index_.list(*dims));
      read->graph().eraseNode(*read);
    }
  }

  Graph& graph_;
  const TokenLayouts& layouts_;
  Builder builder_;
  TokenIndex index_;
  bool guardsAgainstNaN_;
  absl::flat_hash_map<const Value*, Value*> packed_;
  absl::flat_hash_map<std::tuple<const Value*, Dims, size_t, bool>, Value*> spread_;
};

}  // namespace

TokenFlags packTokens(const Packing& packing, PackedBatches batches) {
  const std::span<const PackingPlan> plans = packing.plans;
  Node& embedding = packing.embedding;
  Graph& graph = embedding.graph();
  Builder builder(graph, &embedding);
  const TokenFlags flags =
      buildTokenFlags(builder, embedding.input(kIdsOperand), packing.source, packing.flow, batches);
  const bool guardsAgainstNaN = masksWithInfinity(graph.model());
  // The branches go first, while the values that they capture are still those of the plans.
  for (const PackingPlan& plan : plans.subspan(1)) {
    Packer(plan, flags, guardsAgainstNaN).run(plan.nodes, {});
  }
  Packer(plans.front(), flags, guardsAgainstNaN).run(plans.front().nodes, packing.outputs);
  sortTopologically(graph);
  return flags;
}

}  // namespace onnxopt::padding
