#include "passes/runtime/repeatable_loading.h"

#include <absl/container/flat_hash_set.h>
#include <fmt/format.h>

#include <algorithm>

#include "ir/clone.h"
#include "ir/shape/inference.h"
#include "ir/structure.h"
#include "passes/runtime/opsets.h"

namespace onnxopt {
namespace {

void requireData(const Model& model, const TensorPtr& tensor) {
  if (tensor == nullptr || !tensor->isMissing()) return;
  const std::string location = tensor->reference() != nullptr ? tensor->reference()->location : "";
  const auto file = std::ranges::find(model.externalFiles, location, &ExternalFile::location);
  throw Error(fmt::format("its data file {} {}", quote(location),
                          file != model.externalFiles.end() ? file->problem : "is missing"));
}

bool isLarge(const TensorPtr& tensor) { return tensor != nullptr && isLargeWeight(*tensor); }

/// Turns large weights into inputs and returns what to feed them. So the runtime reads them where
/// they are, and protobuf's limit of 2 GiB does not matter.
NamedTensors extractWeights(Model& model) {
  Graph& graph = model.graph();
  NamedTensors weights;
  absl::flat_hash_set<std::string> taken;
  for (size_t i = 0; i < graph.outputCount(); ++i) taken.insert(graph.outputInfo(i).name);
  for (Value* input : graph.inputs()) {
    taken.insert(input->name);
    if (!isLarge(input->defaultValue())) continue;
    weights[input->name] = input->defaultValue();
    input->setDefaultValue(nullptr);
  }
  for (Value* constant : model.constants()) {
    if (constant->isUnused() || !isLarge(constant->constant())) continue;
    std::string name = fmt::format("weight.{}", weights.size());
    while (!taken.insert(name).second) name += '_';
    Value* input = graph.addInput(name);
    input->type = constant->type;
    input->declared = std::make_unique<Annotation>(Annotation{.type = constant->type});
    weights[name] = constant->constant();
    constant->replaceAllUsesWith(input);
    model.eraseConstant(*constant);
  }
  return weights;
}

/// Gives every random node the same seed, because optimizing may reorder them.
void seedRandomNodes(const Graph& graph) {
  forEachNode(graph, [](Node& node) {
    if (node.findAttribute("seed") != nullptr) return;
    const Op op = node.opName().op;  // That of a pinned node too.
    if (isRandom(op)) node.setAttribute("seed", 1.0F);
    if (op == Op::Dropout && node.input(2) != nullptr) node.setAttribute("seed", int64_t{1});
  });
}

bool mayDivideByZero(const Node& node) {
  const Op op = node.opName().op;
  if ((op != Op::Div && op != Op::Mod) || isFloat(node.input(1)->dtype())) return false;
  const TensorPtr& divisor = node.input(1)->constant();
  const auto values = divisor != nullptr ? divisor->toInts() : std::nullopt;
  return !values || std::ranges::count(*values, 0) != 0;
}

/// Makes a divisor of zero an index out of range, which is an error and not a fatal signal.
void guardDivision(Node& division) {
  const auto add = [&](Op op, const Values& inputs, Attributes attributes = {}) {
    return division.graph().addNode(op, inputs, std::move(attributes), 1, &division).output();
  };
  const auto cast = [&](Value* x, DType to) {
    return add(Op::Cast, {x}, {{"to", static_cast<int64_t>(to)}});
  };
  Value* divisor = division.input(1);
  Value* isZero = cast(add(Op::Not, {cast(divisor, DType::Bool)}), DType::Int64);
  Value* checked = add(Op::Gather, {division.model().addConstant(Tensor::list(Ints{0})), isZero});
  checked->producer()->name = fmt::format("integer division by zero #{}", division.id());
  division.setInput(1, add(Op::Reshape, {divisor, add(Op::Shape, {checked})}));
}

void guardIntegerDivisions(Model& model) {
  std::vector<Node*> divisions;
  forEachNode(model.graph(), [&](Node& node) {
    if (mayDivideByZero(node)) divisions.push_back(&node);
  });
  if (divisions.empty() || model.opset() < 7) return;
  // Types are inferred on a copy, so that the runtime sees the annotations that the model has.
  const auto typed = cloneModel(model);
  inferTypes(*typed);
  std::vector<bool> integral;
  forEachNode(typed->graph(), [&](const Node& node) {
    integral.push_back(mayDivideByZero(node) && isInteger(node.input(1)->dtype()));
  });
  divisions.clear();
  size_t position = 0;
  forEachNode(model.graph(), [&](Node& node) {
    if (integral[position++]) divisions.push_back(&node);
  });
  for (Node* division : divisions) guardDivision(*division);
}

}  // namespace

void requireWeights(const Model& model) {
  for (const Value* input : model.graph().inputs()) requireData(model, input->defaultValue());
  for (const Value* constant : model.constants()) {
    if (!constant->isUnused()) requireData(model, constant->constant());
  }
}

std::unique_ptr<RuntimeSession> loadRepeatably(Model& scratch, RuntimeSession::Purpose purpose,
                                               const SessionOptions& options) {
  liftConstantNodes(scratch.graph());
  requireWeights(scratch);
  seedRandomNodes(scratch.graph());
  for (const Function& function : scratch.functions) seedRandomNodes(*function.body);
  if (purpose == RuntimeSession::Purpose::Deployment) {
    return loadInRuntime(scratch, purpose, options);
  }
  const NamedTensors weights = extractWeights(scratch);
  guardIntegerDivisions(scratch);
  auto session = loadInRuntime(scratch, purpose, options);
  for (const auto& [name, tensor] : weights) session->bind(name, tensor);
  return session;
}

}  // namespace onnxopt
