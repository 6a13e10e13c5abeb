#include "passes/surgery/names.h"

#include <absl/strings/match.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "ir/support/error.h"
#include "ir/support/suggest.h"

namespace onnxopt::surgery {
namespace {

/// A misspelling, else the shortest name that `typed` is a part of, else a short list in full.
std::string hintFor(const std::string& typed, std::vector<std::string> known) {
  constexpr size_t kMostListed = 8;
  std::erase(known, "");
  std::ranges::sort(known);
  if (std::string hint = suggestion(typed, known); !hint.empty()) return hint;
  const std::string* longer = nullptr;
  for (const std::string& name : known) {
    if (absl::StrContainsIgnoreCase(name, typed) && (!longer || name.size() < longer->size()))
      longer = &name;
  }
  if (longer != nullptr) return "; did you mean " + quote(*longer) + "?";
  if (known.empty() || known.size() > kMostListed) return "";
  for (std::string& name : known) name = quote(name);
  return fmt::format(", only {}", fmt::join(known, ", "));
}

}  // namespace

void refuseName(std::string_view flag, std::string_view what, const std::string& name,
                std::vector<std::string> known) {
  throw UsageError(fmt::format("{}: there is no {} {}{}", flag, what, quote(name),
                               hintFor(name, std::move(known))));
}

ByName<Value*> inputsByName(const Graph& graph) {
  ByName<Value*> inputs;
  for (Value* input : graph.inputs()) inputs[input->name] = input;
  return inputs;
}

ByName<Value*> valuesByName(const Model& model) {
  const Graph& graph = model.graph();
  ByName<Value*> values = inputsByName(graph);
  for (size_t i = 0; i < graph.outputCount(); ++i)
    values.try_emplace(graph.outputInfo(i).name, graph.output(i));
  const auto add = [&](Value* value) {
    if (value != nullptr) values.try_emplace(value->name, value);
  };
  for (const Node& node : graph.nodes()) std::ranges::for_each(node.outputs(), add);
  std::ranges::for_each(model.constants(), add);
  forEachNode(graph, [&](const Node& node) { std::ranges::for_each(node.outputs(), add); });
  return values;
}

void requireInMainGraph(const Value& value, std::string_view flag) {
  if (value.isConstant() || value.graph()->owner() == nullptr) return;
  throw UsageError(fmt::format("{}: {} exists only inside {}; name one of that node's outputs",
                               flag, quote(value.name), describe(*value.graph()->owner())));
}

Value& tensorInput(const ByName<Value*>& inputs, const std::string& name, std::string_view flag) {
  Value& input = *lookUp(inputs, name, flag, "input");
  if (input.declared == nullptr || !input.declared->type.isTensor()) {
    throw UsageError(fmt::format("{}: input {} is not a tensor", flag, quote(name)));
  }
  return input;
}

}  // namespace onnxopt::surgery
