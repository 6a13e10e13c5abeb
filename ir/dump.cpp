#include "ir/dump.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "ir/support/error.h"

namespace onnxopt {
namespace {

constexpr size_t kMostElementsShown = 8;

std::string textOf(const Tensor& tensor) {
  std::string type = fmt::format("{}[{}]", nameOf(tensor.dtype()), fmt::join(tensor.dims(), ", "));
  if (tensor.isMissing()) return type + " missing";
  if (std::cmp_greater(tensor.elementCount(), kMostElementsShown)) return type;
  if (const auto values = tensor.toInts())
    return fmt::format("{}{{{}}}", type, fmt::join(*values, ", "));
  const auto values = tensor.toDoubles();
  return values ? fmt::format("{}{{{:g}}}", type, fmt::join(*values, ", ")) : type;
}

std::string operandText(const Value* value) {
  if (value == nullptr) return "_";
  return value->constant() != nullptr ? textOf(*value->constant())
                                      : fmt::format("%{}", value->id());
}

std::string definitionText(const Value* value) {
  if (value == nullptr) return "_";
  const std::string contents =
      value->contents != nullptr ? " holding " + toString(*value->contents) : "";
  return fmt::format("%{}: {}", value->id(), printable(toString(value->type) + contents));
}

std::string attributeText(const Attribute& attribute) {
  const auto text = []<typename T>(const T& held) -> std::string {
    if constexpr (std::is_arithmetic_v<T>) {
      return fmt::to_string(held);
    } else if constexpr (std::is_same_v<T, std::string>) {
      return quote(held);
    } else if constexpr (std::is_same_v<T, TensorPtr>) {
      return textOf(*held);
    } else if constexpr (std::is_same_v<T, Ints> || std::is_same_v<T, std::vector<float>>) {
      return held.size() <= kMostElementsShown ? fmt::format("[{}]", fmt::join(held, ", "))
                                               : "[...]";
    } else {
      return "...";
    }
  };
  return printable(attribute.name) + "=" + std::visit(text, attribute.value);
}

template <typename Range, typename ToText>
std::string joined(const Range& items, ToText toText) {
  std::string text;
  for (const auto& item : items) text += (text.empty() ? "" : ", ") + toText(item);
  return text;
}

void dumpGraph(const Graph& graph, const std::string& indent, std::string& out) {
  out += fmt::format("{}graph({}) {{\n", indent, joined(graph.inputs(), definitionText));
  for (const Node& node : graph.nodes()) {
    const std::string attributes = joined(node.attributes(), attributeText);
    out += fmt::format(
        "{}  {} = {}{}({}){}\n", indent, joined(node.outputs(), definitionText),
        printable(node.opName().type), attributes.empty() ? "" : "<" + attributes + ">",
        joined(node.inputs(), operandText), node.name.empty() ? "" : "  # " + printable(node.name));
    for (const Graph* subgraph : node.subgraphs()) dumpGraph(*subgraph, indent + "    ", out);
  }
  out += fmt::format("{0}  return {1}\n{0}}}\n", indent,
                     joined(graph.returnNode().inputs(), operandText));
}

}  // namespace

std::string dump(const Model& model) {
  std::string out;
  dumpGraph(model.graph(), "", out);
  return out;
}

}  // namespace onnxopt
