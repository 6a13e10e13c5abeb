#include "ir/structure.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <cstring>

#include "ir/support/error.h"

namespace onnxopt {
namespace {

class Sorter {
 public:
  explicit Sorter(const Model& model) : states_(model.nodeIdLimit(), State::New) {}

  /// Walks the list, and moves whatever a node needs and is not placed yet in front of it.
  void sort(Graph& graph) {
    for (Node* node = graph.firstNode(); node != nullptr; node = node->next()) place(*node);
  }

 private:
  enum class State : uint8_t { New, Open, Placed };

  void place(Node& root) {
    stack_.push_back(&root);
    while (!stack_.empty()) {
      Node& node = *stack_.back();
      State& state = states_[node.id()];
      if (state == State::New) {
        state = State::Open;
        pushProducers(node);
        continue;
      }
      if (state == State::Open && &node != &root) root.graph().moveNode(node, &root);
      state = State::Placed;
      stack_.pop_back();
    }
  }

  void pushProducers(const Node& node) {
    const auto push = [&](const Value* value) {
      Node* producer = value != nullptr ? value->producer() : nullptr;
      if (producer == nullptr || &producer->graph() != &node.graph()) return;
      if (states_[producer->id()] == State::Open) {
        throw Error("the graph has a cycle through " + describe(*producer));
      }
      if (states_[producer->id()] == State::New) stack_.push_back(producer);
    };
    if (node.hasSubgraphs()) std::ranges::for_each(capturesOf(node), push);
    for (size_t i = node.inputCount(); i-- > 0;) push(node.input(i));
  }

  std::vector<State> states_;
  std::vector<Node*> stack_;
};

/// Whether an output other than `index` of `graph` reads `value` and has the better claim to it.
bool isClaimedByAnotherOutput(const Value& value, const Graph& graph, size_t index) {
  if (!value.isGraphOutput()) return false;
  const std::string& name = graph.outputInfo(index).name;
  return std::ranges::any_of(value.uses(), [&](const Use& use) {
    if (&use.user() != &graph.returnNode() || use.index() == index) return false;
    // The main graph may list one name twice.
    return graph.owner() != nullptr || graph.outputInfo(use.index()).name != name;
  });
}

size_t eraseDeadNodes(Graph& graph) {
  size_t erased = 0;
  for (Node* next = graph.lastNode(); next != nullptr;) {
    Node& node = *std::exchange(next, next->previous());
    if (isDead(node)) {
      graph.eraseNode(node);
      ++erased;
    } else if (node.hasSubgraphs()) {
      for (Graph* subgraph : node.subgraphs()) erased += eraseDeadNodes(*subgraph);
    }
  }
  return erased;
}

TensorPtr floatTensor(Ints dims, std::span<const float> values) {
  const auto* first = reinterpret_cast<const char*>(values.data());
  return Tensor::fromBytes(DType::Float, std::move(dims), {first, first + values.size_bytes()});
}

}  // namespace

std::vector<Value*> capturesOf(const Node& node) {
  std::vector<Value*> captures;
  absl::flat_hash_set<const Value*> seen;
  for (Graph* subgraph : node.subgraphs()) {
    const auto collect = [&](const Node& reader) {
      for (const Use& use : reader.operands()) {
        Value* value = use.value();
        if (value == nullptr) continue;
        const bool outer = value->graph() == nullptr || !subgraph->encloses(*value->graph());
        if (outer && seen.insert(value).second) captures.push_back(value);
      }
    };
    forEachGraph(*subgraph, [&](const Graph& graph) {
      for (const Node& inner : graph.nodes()) collect(inner);
      collect(graph.returnNode());
    });
  }
  return captures;
}

void sortTopologically(Graph& graph) {
  Sorter sorter(graph.model());
  forEachGraph(graph, [&](Graph& each) { sorter.sort(each); });
}

bool canBeOutput(const Value& value, const Graph& graph, size_t index) {
  if (value.isConstant()) {
    // Other readers could pull the constant out of a subgraph, as IR version 3 always does.
    if (&graph != &graph.model().graph())
      return value.hasOneUse() && !value.staysInMainGraph() && graph.model().irVersion >= 4;
  } else if (value.graph() != &graph) {
    return false;
  }
  if (value.isInput() && value.name != graph.outputInfo(index).name) return false;
  return !isClaimedByAnotherOutput(value, graph, index);
}

void separateOutputs(Graph& graph) {
  forEachGraph(graph, [](Graph& each) {
    std::vector<std::pair<Node*, Value*>> copies;
    // Where outputs share a value, the one that has its name keeps it, or else the first.
    for (const bool namesakes : {false, true}) {
      for (size_t i = each.outputCount(); i-- > 0;) {
        Value* value = each.output(i);
        const bool namesake = value->name == each.outputInfo(i).name;
        if (namesake != namesakes || canBeOutput(*value, each, i)) continue;
        Node& copy = each.addNode(Op::Identity, {});
        copy.output()->type = value->type;
        each.returnNode().setInput(i, copy.output());
        // Whether a subgraph may return a constant depends on its readers, so those count at once.
        if (value->isConstant() && each.owner() != nullptr) {
          copy.setInput(0, value);
        } else {
          copies.emplace_back(&copy, value);
        }
      }
    }
    // Only now, or the search for each further output would pass all the copies so far.
    for (const auto& [copy, value] : copies) copy->setInput(0, value);
  });
}

bool isDead(const Node& node) {
  return node.outputCount() > 0 && node.isUnused() && !node.isPinned() &&
         !holdsNode(node, &Node::isPinned);
}

size_t eraseDeadCode(Model& model) {
  size_t erased = eraseDeadNodes(model.graph());
  for (Value* constant : model.constants()) {
    if (!constant->isUnused()) continue;
    model.eraseConstant(*constant);
    ++erased;
  }
  return erased;
}

TensorPtr tensorOfConstantNode(const Node& node) {
  using Strings = std::vector<std::string>;
  if (const auto* tensor = node.attribute<TensorPtr>("value")) return *tensor;
  if (const auto* one = node.attribute<int64_t>("value_int")) {
    return Tensor::fromInts(DType::Int64, {}, {one, 1});
  }
  if (const auto* many = node.attribute<Ints>("value_ints")) return Tensor::list(*many);
  if (const auto* one = node.attribute<float>("value_float")) return floatTensor({}, {one, 1});
  if (const auto* many = node.attribute<std::vector<float>>("value_floats")) {
    return floatTensor({std::ssize(*many)}, *many);
  }
  if (const auto* one = node.attribute<std::string>("value_string")) {
    return Tensor::fromStrings({}, {*one});
  }
  if (const auto* many = node.attribute<Strings>("value_strings")) {
    return Tensor::fromStrings({std::ssize(*many)}, *many);
  }
  return nullptr;
}

void liftConstantNodes(Graph& graph) {
  forEachNode(graph, [&](Node& node) {
    if (!node.is(Op::Constant)) return;
    TensorPtr tensor = tensorOfConstantNode(node);
    if (tensor == nullptr) return;
    Value& result = *node.output();
    result.replaceAllUsesWith(graph.model().addConstant(std::move(tensor), std::move(result.name)));
    node.graph().eraseNode(node);
  });
}

}  // namespace onnxopt
