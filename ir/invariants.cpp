#include "ir/invariants.h"

#include <fmt/format.h>

#include <vector>

#include "ir/support/error.h"

namespace onnxopt {
namespace {

[[noreturn]] void fail(const Node& node, std::string_view problem) {
  throw Error(fmt::format("{} {}", describe(node), problem));
}

/// Null where a function's body takes the graph from its caller.
const Graph* requiredSubgraph(const Node& node, std::string_view name) {
  if (node.attribute<AttributeReference>(name) != nullptr) return nullptr;
  if (node.subgraph(name) == nullptr) fail(node, fmt::format("has no {}", name));
  return node.subgraph(name);
}

void verifyIf(const Node& node) {
  for (const std::string_view name : {"then_branch", "else_branch"}) {
    const Graph* branch = requiredSubgraph(node, name);
    if (branch != nullptr && branch->outputCount() != node.outputCount()) {
      fail(node, fmt::format("has {} outputs, but its {} has {}", node.outputCount(), name,
                             branch->outputCount()));
    }
  }
}

void verifyLoop(const Node& node) {
  const Graph* body = requiredSubgraph(node, "body");
  if (body == nullptr) return;
  const size_t carried = std::max<size_t>(node.inputCount(), 2) - 2;
  if (body->inputs().size() < carried + 2 || body->outputCount() < carried + 1 ||
      body->outputCount() < node.outputCount() + 1) {
    fail(node, "does not match the inputs and outputs of its body");
  }
  for (size_t i = 0; i < carried; ++i) {
    if (node.input(i + 2) == nullptr) fail(node, fmt::format("lacks its input {}", i + 2));
  }
}

bool allOutputsAreOptional(Op op) {
  return op == Op::LSTM || op == Op::GRU || op == Op::RNN || op == Op::If || op == Op::Loop ||
         op == Op::Scan;
}

bool allInputsAreRequired(Op op) { return op == Op::Concat || isBroadcasting(op); }

class Verifier {
 public:
  explicit Verifier(const Model& model)
      : visible_(model.valueIdLimit()), reads_(model.valueIdLimit()) {}

  void verifyGraph(const Graph& graph) {
    for (const Value* input : graph.inputs()) define(*input);
    size_t count = 0;
    for (const Node& node : graph.nodes()) {
      if (&node.graph() != &graph) fail(node, "is in the list of another graph");
      verifyNode(node);
      ++count;
    }
    if (count != graph.nodeCount()) throw Error("a graph miscounts its nodes");
    for (size_t i = 0; i < graph.outputCount(); ++i) {
      if (graph.output(i) == nullptr) throw Error("a graph output has no value");
    }
    verifyOperands(graph.returnNode());
    for (const Value* input : graph.inputs()) retire(*input);
    for (const Node& node : graph.nodes()) {
      for (const Value* output : node.outputs()) {
        if (output != nullptr) retire(*output);
      }
    }
  }

  void define(const Value& value) { visible_[value.id()] = true; }

  /// Ends the scope of `value`, by when all its readers have been seen.
  void retire(const Value& value) {
    visible_[value.id()] = false;
    size_t links = 0;
    for (const Use& use : value.uses()) links += use.value() == &value ? 1 : 0;
    if (links != value.useCount() || links != reads_[value.id()]) {
      throw Error(fmt::format("the use list of {} does not match its readers", quote(value.name)));
    }
  }

 private:
  void verifyNode(const Node& node) {
    checkSignature(node);
    verifyOperands(node);
    for (const Graph* subgraph : node.subgraphs()) {
      if (subgraph->owner() != &node) fail(node, "has a subgraph that belongs to another node");
      verifyGraph(*subgraph);
    }
    for (size_t i = 0; i < node.outputCount(); ++i) {
      const Value* output = node.output(i);
      if (output == nullptr) continue;
      if (output->producer() != &node || output->index() != i) fail(node, "has a foreign output");
      define(*output);
    }
  }

  void verifyOperands(const Node& node) {
    for (const Use& use : node.operands()) {
      const Value* value = use.value();
      if (value == nullptr) continue;
      if (!visible_[value->id()]) {
        fail(node, fmt::format("reads {}, which is not defined at that point", quote(value->name)));
      }
      ++reads_[value->id()];
    }
  }

  std::vector<bool> visible_;
  std::vector<uint32_t> reads_;
};

}  // namespace

void checkSignature(const Node& node) {
  const Op op = node.opName().op;
  if (op == Op::Opaque) return;
  const size_t required = std::max(minInputs(op), allInputsAreRequired(op) ? node.inputCount() : 0);
  for (size_t i = 0; i < required; ++i) {
    if (node.input(i) == nullptr) fail(node, fmt::format("lacks its input {}", i));
  }
  if (node.output() == nullptr && !allOutputsAreOptional(op)) fail(node, "has no output");
  if (op == Op::If) verifyIf(node);
  if (op == Op::Loop) verifyLoop(node);
  if (op == Op::Scan) requiredSubgraph(node, "body");
}

void checkInvariants(const Model& model) {
  Verifier verifier(model);
  for (const Function& function : model.functions) verifier.verifyGraph(*function.body);
  const std::vector<Value*> constants = model.constants();
  for (const Value* constant : constants) verifier.define(*constant);
  verifier.verifyGraph(model.graph());
  for (const Value* constant : constants) verifier.retire(*constant);
}

}  // namespace onnxopt
