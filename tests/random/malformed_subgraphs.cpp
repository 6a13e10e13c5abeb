#include "tests/random/malformed_subgraphs.h"

#include <algorithm>

#include "ir/io/load.h"
#include "ir/io/save.h"
#include "ir/structure.h"
#include "ir/support/error.h"
#include "tests/random/runs.h"
#include "tests/support/reference_session.h"

namespace onnxopt::testing {
namespace {

std::vector<Graph*> graphsOf(const Model& model) {
  std::vector<Graph*> graphs;
  forEachGraph(model.graph(), [&](Graph& graph) { graphs.push_back(&graph); });
  return graphs;
}

void forceEntryInto(const Graph& subgraph) {
  Model& model = subgraph.model();
  const auto scalar = [&](DType dtype, bool value) {
    return model.addConstant(Tensor::scalar(dtype, value ? 1 : 0));
  };
  for (const Graph* graph = &subgraph; graph->owner() != nullptr; graph = graph->parent()) {
    Node& owner = *graph->owner();
    if (owner.is(Op::If))
      owner.setInput(0, scalar(DType::Bool, graph == owner.subgraph("then_branch")));
    if (owner.is(Op::Loop)) {
      owner.setInput(0, scalar(DType::Int64, true));
      owner.setInput(1, scalar(DType::Bool, true));
    }
  }
}

bool accepts(Model& model, const NamedTensors& feed) try {
  ReferenceSession(model).run(feed);
  return true;
} catch (const Error&) {
  return false;
}

}  // namespace

bool hasFalseDeclaration(const std::string& model) {
  const std::unique_ptr<Model> exposed = parseModel(model);
  liftConstantNodes(exposed->graph());
  // onnx's inference reads no constant of an outer graph, so each reader gets a copy.
  forEachNode(exposed->graph(), [&](Node& node) {
    for (size_t i = 0; i < node.inputCount(); ++i) {
      if (node.input(i) != nullptr && node.input(i)->constant() != nullptr)
        node.setInput(i, exposed->addConstant(node.input(i)->constant()));
    }
  });
  try {
    checkWithOnnx(serializeModel(*exposed));
  } catch (const std::exception& error) {
    return std::string_view(error.what()).find("existing shape differ") != std::string_view::npos;
  }
  return false;
}

bool hasMalformedSubgraph(const std::string& model, std::span<const NamedTensors> feeds) {
  const size_t count = graphsOf(*parseModel(model)).size();
  for (size_t index = 1; index < count; ++index) {
    const std::unique_ptr<Model> forced = parseModel(model);
    forceEntryInto(*graphsOf(*forced)[index]);
    if (std::ranges::none_of(feeds, [&](const auto& feed) { return accepts(*forced, feed); }))
      return true;
  }
  return false;
}

}  // namespace onnxopt::testing
