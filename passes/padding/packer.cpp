#include "passes/padding/packer.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>

#include "ir/ops/operands.h"
#include "ir/shape/contents.h"
#include "ir/structure.h"
#include "passes/padding/attention_masks.h"
#include "passes/padding/embedding.h"
#include "passes/padding/real_tokens.h"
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
    const auto* fill = node.is(op::ConstantOfShape) ? node.attribute<TensorPtr>("value") : nullptr;
    if (fill != nullptr && isInfinite(*fill)) return true;
  }
  return std::ranges::any_of(model.constants(),
                             [](const Value* value) { return isInfinite(value->constant()); });
}

class Packer {
 public:
  Packer(Node& embedding, const TokenLayouts& layouts, const PaddingSource& source)
      : graph_(embedding.graph()),
        layouts_(layouts),
        builder_(graph_, &embedding),
        index_(builder_, buildRealTokens(builder_, embedding.input(kIdsOperand), source), layouts),
        guardsAgainstNaN_(masksWithInfinity(graph_.model())) {}

  /// Builds the packed form of a node beside it.
  void add(const PackedNode& plan) {
    Node& node = *plan.node;
    builder_.setInsertionPoint(graph_, &node);
    Values operands = node.inputs();
    for (size_t i = 0; i < operands.size(); ++i) {
      if (plan.operands[i] == OperandUse::Rows) {
        // The ids have no layout, and match the embedding's.
        operands[i] = packed(operands[i], layouts_.rowsOf(operands[i]).value_or(plan.rows));
      } else if (plan.operands[i] == OperandUse::Spread) {
        operands[i] = spread(operands[i], *node.output(), plan.rows);
      }
    }
    const Node& twin = buildTwin(node, operands, plan.rows);
    for (size_t i = 0; i < node.outputCount(); ++i) {
      const Value* result = node.output(i);
      if (result == nullptr) continue;
      if (!result->name.empty()) twin.output(i)->name = result->name + "_packed";
      packed_[result] = twin.output(i);
    }
  }

  void relaxAttention() { unmaskPaddedQueries(builder_, index_, layouts_); }

  void zeroPaddingIn(const TokenOutput& output) {
    builder_.setInsertionPoint(graph_);
    Value* padded = graph_.output(output.index);
    Value* zeroed = nullptr;
    if (const std::optional<TokenRows> rows = layouts_.rowsOf(padded)) {
      Value* real = index_.realRows(*rows, *padded->rank());
      Value* kept = keepWhere(real, packed(padded, *rows), padded->dtype());
      zeroed = index_.unpack(kept, *rows, *padded->shape());
    } else {
      zeroed =
          keepWhere(index_.realPlaces(output.layout, *padded->rank()), padded, padded->dtype());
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
      Value* padded = index_.unpack(packed_.at(result), plan.rows, *result->shape());
      padded->name = result->name;
      result->replaceAllUsesWith(padded);
    }
    graph_.eraseNode(node);
  }

 private:
  /// As packing keeps the rank, only the operators that name sizes or leading axes change.
  Node& buildTwin(const Node& node, const Values& operands, TokenRows rows) {
    Ints shape = TokenIndex::packedShape(rows, featuresOf(*node.output(), rows));
    if (isReshaping(node.op())) {
      Node& reshape = *builder_.reshape(operands[0], shape)->producer();
      reshape.name = node.name;
      reshape.extras = node.extras;
      return reshape;
    }
    if (node.is(op::Expand)) {
      shape[rows.leadingAxes - 1] = 1;
      return builder_.createLike(node, {operands[0], builder_.list(shape)});
    }
    if (node.is(op::Transpose)) {
      Ints permutation = *permutationOf(node);
      std::iota(permutation.begin(), permutation.begin() + rows.leadingAxes, 0);
      return builder_.createLike(node, operands, {{"perm", permutation}});
    }
    return builder_.createLike(node, operands);
  }

  Value* packed(Value* value, TokenRows rows) {
    Value*& result = packed_[value];
    if (result != nullptr) return result;
    result = index_.pack(value, rows, featuresOf(*value, rows));
    if (guardsAgainstNaN_ && isFloat(value->dtype())) {
      Value* isNumber = builder_.create(op::Not, {builder_.create(op::IsNaN, {result})});
      Value* keep = builder_.create(op::Or, {isNumber, index_.realRows(rows, *value->rank())});
      result = keepWhere(keep, result, value->dtype());
    }
    return result;
  }

  /// Packs `value` as it would be broadcast against `like`.
  Value* spread(Value* value, const Value& like, TokenRows rows) {
    Dims target = *like.shape();
    std::fill(target.begin() + rows.leadingAxes, target.end(), 1);
    Value*& result = spread_[{value, target, rows.leadingAxes, rows.isSequenceMajor}];
    if (result != nullptr) return result;
    Ints features;
    for (int64_t axis = static_cast<int64_t>(rows.leadingAxes) - std::ssize(target); axis < 0;
         ++axis) {
      features.push_back(dimensionOf(value, axis).constant().value_or(1));
    }
    // Also where the shape seems to fit already, as MatchingInputs may have mistaken a 1.
    result = index_.pack(builder_.create(op::Expand, {value, index_.list(target)}), rows, features);
    return result;
  }

  /// `x` where `condition` holds, and zero elsewhere. Multiplying would let NaN through.
  Value* keepWhere(Value* condition, Value* x, DType dtype) {
    // Runtimes have Where for few types.
    if (!isFloat(dtype) && dtype != DType::Int32 && dtype != DType::Int64) {
      Value* wide = keepWhere(condition, builder_.cast(x, DType::Int64), DType::Int64);
      return builder_.cast(wide, dtype);
    }
    return builder_.create(op::Where, {condition, x, builder_.scalar(dtype, 0)});
  }

  /// Nothing is unpacked only to be measured.
  void answerShapeReads(const Value& value) {
    std::vector<Node*> reads;
    for (const Use& use : value.uses()) {
      if (use.user().is(op::Shape) && use.user().output() != nullptr) reads.push_back(&use.user());
    }
    for (Node* read : reads) {
      const std::optional<Dims> dims = dimensionsReadBy(*read);
      if (!dims) continue;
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

std::vector<TokenOutput> findTokenOutputs(const Graph& graph, const TokenLayouts& layouts) {
  std::vector<TokenOutput> outputs;
  for (size_t i = 0; i < graph.outputCount(); ++i) {
    const Value* value = graph.output(i);
    if (layouts.rowsOf(value) || (layouts.hasOwnAxes(value) && isNumeric(value->dtype()))) {
      outputs.push_back({i, graph.outputInfo(i).name, *layouts.layoutOf(value)});
    }
  }
  return outputs;
}

void packTokens(std::span<const PackedNode> plan, std::span<const TokenOutput> outputs,
                const TokenLayouts& layouts, const PaddingSource& source) {
  Graph& graph = plan.front().node->graph();
  Packer packer(*plan.front().node, layouts, source);
  for (const PackedNode& packed : plan) packer.add(packed);
  packer.relaxAttention();
  for (const TokenOutput& output : outputs) packer.zeroPaddingIn(output);
  for (auto packed = plan.rbegin(); packed != plan.rend(); ++packed) packer.retire(*packed);
  sortTopologically(graph);
}

}  // namespace onnxopt::padding
