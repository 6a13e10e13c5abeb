#include "passes/padding/embedding.h"

#include <absl/container/flat_hash_set.h>
#include <fmt/format.h>

#include <algorithm>

#include "ir/clone.h"
#include "ir/ops/axis_flow.h"
#include "ir/ops/operands.h"
#include "ir/support/error.h"
#include "ir/support/suggest.h"
#include "passes/measure/input_roles.h"
#include "passes/padding/marker.h"
#include "passes/padding/padding.h"

namespace onnxopt::padding {
namespace {

/// How many conversions may follow a table, or an embedding in front of its marker.
constexpr int kMostConversions = 4;

bool isLookup(const Node& node) {
  return isAtenEmbedding(node) ||
         (node.is(Op::Gather) && node.input(0)->rank() == 2 && axisOf(node) == 0);
}

/// What `value` is a converted, scaled or transposed form of.
const Value* unconverted(const Value* value) {
  for (int step = 0; step < kMostConversions && value->producer() != nullptr; ++step) {
    const Node& node = *value->producer();
    const bool converts = isUnaryElementwise(node.op()) || node.is(Op::DequantizeLinear) ||
                          node.is(Op::Mul) || node.is(Op::Transpose);
    if (!converts) break;
    const bool scaleComesFirst = node.is(Op::Mul) && scalarOf(node.input(0));
    value = node.input(scaleComesFirst ? 1 : 0);
  }
  return value;
}

/// Looking up computed values, as a loss does with its labels, makes no embedding.
bool isEmbedding(const Node& node) {
  if (!isLookup(node) || node.input(kIdsOperand)->isConstant()) return false;
  return isAtenEmbedding(node) || unconverted(node.input(0))->producer() == nullptr;
}

bool keepsIds(const Node& node) {
  return node.is(Op::Cast) || node.is(Op::Identity) || isReshaping(node.op());
}

bool mayHoldTokens(const Value& input) {
  const InputRole role = roleOf(input);
  if (input.rank() == 0 || role.kind == InputRole::Kind::Positions) return false;
  return role.kind == InputRole::Kind::Plain || role.rows;
}

/// The values that may be computed from the caller's tokens. Positions are not: they are given, or
/// follow from a shape, or are counted along a mask.
absl::flat_hash_set<const Value*> valuesFromTokens(const Graph& graph) {
  absl::flat_hash_set<const Value*> values;
  for (const Value* input : graph.inputs()) {
    if (mayHoldTokens(*input)) values.insert(input);
  }
  const auto isFromTokens = [&](const Value* value) { return values.contains(value); };
  for (const Node& node : graph.nodes()) {
    if (node.is(Op::Shape) || node.is(Op::Size)) continue;
    if (!node.hasSubgraphs() && std::ranges::none_of(node.inputs(), isFromTokens)) continue;
    for (const Value* output : node.outputs()) {
      if (output != nullptr && output->dtype() != DType::Bool) values.insert(output);
    }
  }
  return values;
}

void keepLarger(Node*& largest, Node& embedding) {
  if (largest == nullptr || tableSizeOf(embedding) > tableSizeOf(*largest)) largest = &embedding;
}

Node* largestEmbeddingOf(const Value* ids) {
  Node* largest = nullptr;
  for (std::vector<const Value*> pending = {ids}; !pending.empty();) {
    const Value* value = pending.back();
    pending.pop_back();
    if (value == nullptr) continue;
    for (const Use& use : value->uses()) {
      Node& user = use.user();
      if (use.index() == kIdsOperand && isEmbedding(user)) keepLarger(largest, user);
      if (use.index() == 0 && keepsIds(user)) pending.push_back(user.output());
    }
  }
  return largest;
}

}  // namespace

Node* embeddingMarkedBy(const Node& marker) {
  if (!followsEmbedding(marker)) return largestEmbeddingOf(markedValueOf(marker));
  Node* producer = unconverted(marker.input(0))->producer();
  return producer != nullptr && isLookup(*producer) ? producer : nullptr;
}

Node* findTokenEmbedding(const Model& model, std::string_view name) {
  const absl::flat_hash_set<const Value*> fromTokens = valuesFromTokens(model.graph());
  Node* ofTokens = nullptr;
  Node* ofOthers = nullptr;
  std::vector<std::string> known;
  for (Node& node : model.graph().nodes()) {
    if (name.empty() ? !isEmbedding(node) : !isLookup(node)) continue;
    const std::vector<std::string> names = {node.name, node.input(0)->name, node.output()->name};
    if (name.empty() || std::ranges::count(names, name) > 0) {
      keepLarger(fromTokens.contains(node.input(kIdsOperand)) ? ofTokens : ofOthers, node);
    }
    known.insert(known.end(), names.begin(), names.end());
  }
  if (ofTokens != nullptr) return ofTokens;
  if (ofOthers != nullptr || name.empty()) return ofOthers;
  throw UsageError(fmt::format("--embedding: no embedding has a node, table or result called {}{}",
                               quote(name), suggestion(name, known)));
}

const Value* beforeReshaping(const Value* ids) {
  while (const Node* producer = ids->producer()) {
    if (!keepsIds(*producer) && !isPaddingMarker(*producer)) break;
    ids = producer->input(0);
  }
  return ids;
}

int64_t tableSizeOf(const Node& embedding) {
  const std::optional<Ints> shape = staticShapeOf(embedding.input(0));
  return shape ? elementCountOf(*shape).value_or(0) : 0;
}

std::optional<int64_t> padIdOf(const Node& embedding) {
  const auto id = isAtenEmbedding(embedding) ? intOf(embedding.input(2)) : std::nullopt;
  // PyTorch writes -1 for none.
  return id >= 0 ? id : std::nullopt;
}

std::string describeEmbedding(const Node& embedding) {
  return "embedding " + quote(embedding.name.empty() ? embedding.output()->name : embedding.name);
}

ModelCopy::ModelCopy(const Node& embedding)
    : model_(cloneModel(embedding.model())), embedding_(model_->graph().firstNode()) {
  for (const Node* node = embedding.previous(); node != nullptr; node = node->previous()) {
    embedding_ = embedding_->next();
  }
}

size_t lowerEmbeddings(Model& model) {
  if (model.opset() == 0) return 0;
  size_t lowered = 0;
  forEachNode(model.graph(), [&](Node& node) {
    if (!isAtenEmbedding(node)) return;
    const Values operands = node.inputs();
    Node& gather = node.graph().addNode(Op::Gather, {operands[0], operands[1]}, {}, 1, &node);
    gather.name = node.name;
    gather.extras = node.extras;
    gather.output()->name = node.output()->name;
    node.output()->replaceAllUsesWith(gather.output());
    node.graph().eraseNode(node);
    for (Value* operand : operands) {
      const bool orphan = operand != nullptr && operand->isConstant() && operand->isUnused();
      if (orphan) model.eraseConstant(*operand);
    }
    ++lowered;
  });
  if (lowered > 0) dropUnusedImports(model, kAtenDomain);
  return lowered;
}

}  // namespace onnxopt::padding
