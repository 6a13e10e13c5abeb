#include "passes/lower/opset_change.h"

#include <fmt/format.h>

#include "ir/opset/convert.h"
#include "ir/opset/node_form.h"
#include "ir/shape/inference.h"
#include "ir/structure.h"
#include "passes/consumers/consumer_faults.h"
#include "passes/lower/decompositions.h"
#include "passes/lower/portable_forms.h"
#include "passes/lower/replace_nodes.h"

namespace onnxopt::lower {
namespace {

bool stopsLoading(const Node& node, int64_t from, int64_t to) {
  DType dtype = node.input(0) != nullptr ? node.input(0)->dtype() : DType::Undefined;
  // ONNX Runtime computes in float where it has no kernel for float16.
  if (dtype == DType::Undefined || dtype == DType::Float16) dtype = DType::Float;
  return losesKernel(node.opName().op, dtype, from, to);
}

Values replacementForOpset(Node& node, Decomposer& builder) {
  if (builder.targetOpset() < firstOpset(node.op())) return decompose(node, builder);
  if (Values results = portableForm(node, builder); succeeded(results)) return results;
  return builder.targetOpset() < builder.opset() ? widen(node, builder) : Values();
}

void requireNoObstacle(const Graph& graph, int64_t from, int64_t to) {
  forEachNode(graph, [&](const Node& node) {
    if (const std::string obstacle = obstacleTo(to, node, from); !obstacle.empty())
      refuseConversion(node, from, to, obstacle);
  });
}

}  // namespace

std::string obstacleTo(int64_t opset, const Node& node, int64_t from) {
  // Its first definition is withdrawn, and onnx's checker refuses it.
  if (node.is(Op::GroupNormalization) && opset < 21) return "it is deprecated before opset 21";
  std::string obstacle = opset::formIn(node, from, opset).obstacle;
  if (!obstacle.empty() || !stopsLoading(node, from, opset)) return obstacle;
  int64_t nearest = opset;
  while (stopsLoading(node, from, nearest)) nearest += from < opset ? -1 : 1;
  return fmt::format(
      "ONNX Runtime has no kernel for it there, and would not load the model; the "
      "nearest opset with one is {}",
      nearest);
}

bool canRaiseOpset(const Model& model, int64_t opset) {
  return !anyNode(model.graph(), [&](const Node& node) {
    return !hasFormForNewerOpset(node.op()) && !obstacleTo(opset, node, model.opset()).empty();
  });
}

OperatorCounts changeOpset(std::unique_ptr<Model>& model, int64_t opset) {
  requireConvertible(*model, opset);
  const int64_t from = model->opset();
  liftConstantNodes(model->graph());
  inferTypes(*model);
  const auto hasObstacle = [&](const Node& node) { return !obstacleTo(opset, node, from).empty(); };
  OperatorCounts decomposed = replaceNodes(*model, opset, hasObstacle, replacementForOpset);
  requireNoObstacle(model->graph(), from, opset);
  model = convertOpset(*model, opset);
  return decomposed;
}

}  // namespace onnxopt::lower
