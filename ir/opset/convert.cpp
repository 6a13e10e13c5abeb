#include "ir/opset/convert.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/clone.h"
#include "ir/opset/node_form.h"
#include "ir/shape/inference.h"
#include "ir/support/error.h"

// libonnx's converter is of no use here. It is quadratic in the graph, copies all weights, lacks
// most steps downwards, and changes the results of several operators.

namespace onnxopt {
namespace {

/// Before opset 7, broadcasting and many attributes meant something else.
constexpr int64_t kOldestSource = 7;
/// Before opset 11, most operators take neither negative axes nor computed bounds.
constexpr int64_t kOldestLoweringTarget = 11;

/// A constant becomes a Constant node, since it may have to stand in a function.
Value* valueOf(const opset::Operand& operand, Node& reader) {
  if (operand.constant == nullptr) return operand.value;
  Graph& graph = reader.graph();
  Value* constant =
      graph.addNode(Op::Constant, {}, {{"value", operand.constant}}, 1, &reader).output();
  if (!operand.needsCast) return constant;
  return graph.addNode(Op::CastLike, {constant, reader.input(0)}, {}, 1, &reader).output();
}

/// Replaces `node` by one of another operator, which inherits its name and its results.
Node& changeOperator(Node& node, Op op) {
  Node& successor = node.graph().addNode(op, {}, {}, node.outputCount(), &node);
  successor.name = std::move(node.name);
  successor.extras = std::move(node.extras);
  if (node.isPinned()) successor.pin();
  for (Value* result : node.outputs()) {
    if (result == nullptr) continue;
    Value& heir = *successor.output(result->index());
    heir.name = std::move(result->name);
    heir.type = std::move(result->type);
    heir.declared = std::move(result->declared);
    result->replaceAllUsesWith(&heir);
  }
  node.graph().eraseNode(node);
  return successor;
}

void convertNode(Node& node, int64_t from, int64_t to) {
  opset::NodeForm form = opset::formIn(node, from, to);
  if (!form.obstacle.empty()) refuseConversion(node, from, to, form.obstacle);
  if (form.op == Op::Opaque) return;
  Values inputs;
  for (const opset::Operand& operand : form.operands) inputs.push_back(valueOf(operand, node));
  Node& converted = nameOf(form.op) == node.opName().type ? node : changeOperator(node, form.op);
  converted.setInputs(inputs);
  if (!converted.hasSubgraphs()) converted.setAttributes(std::move(form.attributes));
}

void requireReachable(int64_t from, int64_t to) {
  if (from == 0 || from == to) return;
  if (from < kOldestSource || from > kNewestOpset) {
    throw Error(fmt::format("cannot convert from opset {}, only from {} to {}", from, kOldestSource,
                            kNewestOpset));
  }
  if (to < from && to < kOldestLoweringTarget) {
    throw Error(fmt::format("cannot lower opset {} to {}: no model is lowered below opset {}", from,
                            to, kOldestLoweringTarget));
  }
}

void convertGraph(Graph& graph, std::vector<OpsetImport>& opsets, int64_t version) {
  const auto opset = std::ranges::find(opsets, "", &OpsetImport::domain);
  if (opset == opsets.end() || opset->version == version) return;
  requireReachable(opset->version, version);
  forEachNode(graph, [&](Node& node) { convertNode(node, opset->version, version); });
  opset->version = version;
}

}  // namespace

void requireConvertible(const Model& model, int64_t version) {
  if (version < kOldestSource || version > kNewestOpset) {
    throw UsageError(fmt::format("opset {} is out of reach; choose one from {} to {}", version,
                                 kOldestSource, kNewestOpset));
  }
  if (model.hasTrainingInfo)
    throw Error("cannot convert the opset of a model with training graphs");
  requireReachable(model.opset(), version);
}

void refuseConversion(const Node& node, int64_t from, int64_t to, std::string_view reason) {
  throw Error(
      fmt::format("cannot convert {} from opset {} to {}: {}", describe(node), from, to, reason));
}

std::unique_ptr<Model> convertOpset(const Model& model, int64_t version) {
  requireConvertible(model, version);
  const std::unique_ptr<Model> draft = cloneModel(model);
  inferTypes(*draft);
  for (Function& function : draft->functions)
    convertGraph(*function.body, function.opsets, version);
  convertGraph(draft->graph(), draft->opsets, version);
  // A model's operators are interned for its opset, so the new one needs a new model.
  return cloneModel(*draft);
}

}  // namespace onnxopt
