#include "passes/inspect/describe_nodes.h"

#include <absl/container/flat_hash_set.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "ir/shape/input_shapes.h"
#include "ir/structure.h"
#include "passes/inspect/describe.h"
#include "passes/surgery/expose_shapes.h"
#include "passes/surgery/names.h"

namespace onnxopt {
namespace {

constexpr int64_t kMostElementsListed = 8;

/// Floats get all their digits, since a rule of the user's must give them exactly.
std::string elementsOf(const Tensor& tensor) {
  if (tensor.elementCount() > kMostElementsListed) return "";
  if (const auto ints = tensor.toInts()) return fmt::format("{{{}}}", fmt::join(*ints, ", "));
  const auto reals = tensor.toDoubles();
  if (!reals) return "";
  if (tensor.dtype() == DType::Double) return fmt::format("{{{}}}", fmt::join(*reals, ", "));
  return fmt::format("{{{}}}", fmt::join(std::vector<float>(reals->begin(), reals->end()), ", "));
}

ValueDescription describeValue(const Value* value) {
  if (value == nullptr) return {};
  ValueDescription description{value->name, typeText(value->type)};
  if (value->constant() != nullptr) {
    description.contents = elementsOf(*value->constant());
  } else if (value->contents != nullptr && std::ssize(*value->contents) <= kMostElementsListed) {
    const std::string list = toString(*value->contents);
    description.contents = "{" + list.substr(1, list.size() - 2) + "}";
  }
  return description;
}

std::string valueTextOf(const Attribute& attribute) {
  constexpr size_t kLongest = 64;
  const auto text = []<typename T>(const T& held) -> std::string {
    if constexpr (std::is_arithmetic_v<T>) {
      return fmt::to_string(held);
    } else if constexpr (std::is_same_v<T, std::string>) {
      return held.size() <= kLongest ? "\"" + held + "\"" : "...";
    } else if constexpr (std::is_same_v<T, TensorPtr>) {
      return fmt::format("{}[{}]{}", nameOf(held->dtype()), fmt::join(held->dims(), ", "),
                         elementsOf(*held));
    } else if constexpr (std::is_same_v<T, Ints> || std::is_same_v<T, std::vector<float>>) {
      return held.size() <= kLongest ? fmt::format("[{}]", fmt::join(held, ", ")) : "[...]";
    } else {
      return "...";
    }
  };
  return std::visit(text, attribute.value);
}

NodeDescription describeNode(const Node& node, size_t depth) {
  const OpName& op = node.opName();
  NodeDescription description{.name = node.name,
                              .op = op.domain.empty() ? op.type : op.domain + "::" + op.type,
                              .depth = depth};
  for (const Use& use : node.operands()) description.inputs.push_back(describeValue(use.value()));
  for (const Value* result : node.outputs()) description.outputs.push_back(describeValue(result));
  for (const Attribute& attribute : node.attributes())
    description.attributes.emplace_back(attribute.name, valueTextOf(attribute));
  return description;
}

void walkInOrder(const Graph& graph, size_t depth,
                 absl::FunctionRef<void(const Node&, size_t)> visit) {
  for (const Node& node : graph.nodes()) {
    visit(node, depth);
    for (const Graph* subgraph : node.subgraphs()) walkInOrder(*subgraph, depth + 1, visit);
  }
}

/// Inlining and lifting constants remove nodes, but keep the names of their results.
std::string resultNameOf(const Model& model, const std::string& name) {
  std::string result = name;
  forEachNode(model.graph(), [&](const Node& node) {
    if (node.name == name && node.output() != nullptr) result = node.output()->name;
  });
  return result;
}

const Value& findCentre(const Model& model, const std::string& name) {
  surgery::ByName<Value*> values = surgery::valuesByName(model);
  forEachNode(model.graph(), [&](const Node& node) {
    const auto result = std::ranges::find_if(node.outputs(), std::identity());
    if (result != node.outputs().end()) values.try_emplace(node.name, *result);
  });
  return *surgery::lookUp(values, name, "--around", "node or value");
}

class Neighbourhood {
 public:
  explicit Neighbourhood(const Value& centre) {
    const Node* producer = centre.producer();
    Frontier before;
    Frontier after;
    if (producer != nullptr) {
      nodes_.insert(producer);
      addProducers(*producer, before);
      addReaders(*producer, after);
    } else {
      addReaders(centre, after);
    }
    Frontier outermost;
    for (const Node* node : before) addProducers(*node, outermost);
    for (const Node* node : after) addReaders(*node, outermost);
  }

  bool contains(const Node& node) const { return nodes_.contains(&node); }
  size_t omitted() const { return omitted_.size(); }

 private:
  using Frontier = std::vector<const Node*>;

  void add(const Node* node, Frontier& frontier) {
    constexpr size_t kMostPerStep = 12;
    if (node == nullptr || node->is(Op::Return) || nodes_.contains(node)) return;
    if (frontier.size() == kMostPerStep) {
      omitted_.insert(node);
      return;
    }
    nodes_.insert(node);
    omitted_.erase(node);
    frontier.push_back(node);
  }

  void addProducers(const Node& node, Frontier& frontier) {
    for (const Use& use : node.operands())
      add(use.value() != nullptr ? use.value()->producer() : nullptr, frontier);
  }

  void addReaders(const Value& value, Frontier& frontier) {
    for (const Use& use : value.uses()) add(&use.user(), frontier);
  }

  void addReaders(const Node& node, Frontier& frontier) {
    for (const Value* result : node.outputs()) {
      if (result != nullptr) addReaders(*result, frontier);
    }
  }

  absl::flat_hash_set<const Node*> nodes_;
  absl::flat_hash_set<const Node*> omitted_;
};

}  // namespace

void describeNodes(Model& model, NodeVisitor visit) {
  assumeEqualNamesAreEqual(model);
  surgery::inlineAndInfer(model);
  walkInOrder(model.graph(), 0,
              [&](const Node& node, size_t depth) { visit(describeNode(node, depth)); });
}

size_t describeNodesAround(Model& model, const std::string& name, NodeVisitor visit) {
  const std::string lastingName = resultNameOf(model, name);
  assumeEqualNamesAreEqual(model);
  surgery::inlineAndInfer(model);
  const Value& centre = findCentre(model, lastingName);
  const Neighbourhood neighbourhood(centre);
  walkInOrder(model.graph(), 0, [&](const Node& node, size_t depth) {
    if (!neighbourhood.contains(node)) return;
    NodeDescription description = describeNode(node, depth);
    description.isCentre = &node == centre.producer();
    visit(description);
  });
  return neighbourhood.omitted();
}

}  // namespace onnxopt
