#include "ir/io/proto/value_names.h"

#include <absl/container/flat_hash_map.h>
#include <fmt/format.h>

#include "ir/structure.h"
#include "ir/support/error.h"

namespace onnxopt::io {

ValueNames::ValueNames(const Graph& graph, std::span<Value* const> constants,
                       std::vector<std::string_view>& table, const ValueNames* outer)
    : graph_(graph),
      table_(table),
      outer_(outer),
      nextNumber_(outer != nullptr ? outer->nextNumber_ : 0) {
  taken_.reserve(graph.inputs().size() + graph.nodeCount() + constants.size());
  std::vector<const Value*> nameless;
  const auto grantOwn = [&](const Value& value) {
    grant(value, value.name);
    if (of(&value).empty()) nameless.push_back(&value);
  };
  if (graph.owner() != nullptr && !isStandard(graph.owner()->opName().op)) keepBoundNames();
  for (const Value* input : graph.inputs()) grantOwn(*input);
  if (isMain() && !nameless.empty()) {
    throw Error(fmt::format("the input name {} is empty or taken", quote(nameless[0]->name)));
  }
  for (size_t i = 0; i < graph.outputCount(); ++i) {
    grant(*graph.output(i), graph.outputInfo(i).name);
  }
  for (const Node& node : graph.nodes()) {
    for (const Value* result : node.outputs()) {
      if (result != nullptr) grantOwn(*result);
    }
  }
  for (const Value* constant : constants) grantOwn(*constant);
  for (const Value* value : nameless) invent(*value);
}

std::string_view ValueNames::ofOutput(size_t index) const {
  // The main graph may list one name twice, and then only the first of its values has that name.
  return isMain() ? graph_.outputInfo(index).name : of(graph_.output(index));
}

bool ValueNames::isVisible(std::string_view name) const {
  return taken_.contains(name) || (outer_ != nullptr && outer_->isVisible(name));
}

/// These may hide outer names, except those that the body reads.
void ValueNames::keepBoundNames() {
  absl::flat_hash_set<std::string_view> captured;
  for (const Value* capture : capturesOf(*graph_.owner())) captured.insert(of(capture));
  const auto keep = [&](const Value& value, std::string_view name) {
    if (of(&value).empty() && !name.empty() && !captured.contains(name) &&
        taken_.insert(name).second)
      table_[value.id()] = name;
  };
  for (const Value* input : graph_.inputs()) keep(*input, input->name);
  for (size_t i = 0; i < graph_.outputCount(); ++i)
    keep(*graph_.output(i), graph_.outputInfo(i).name);
}

bool ValueNames::claim(std::string_view name) {
  return !name.empty() && (outer_ == nullptr || !outer_->isVisible(name)) &&
         taken_.insert(name).second;
}

void ValueNames::grant(const Value& value, std::string_view name) {
  if (of(&value).empty() && claim(name)) table_[value.id()] = name;
}

void ValueNames::invent(const Value& value) {
  while (of(&value).empty()) {
    grant(value, invented_.emplace_back("t" + std::to_string(nextNumber_++)));
  }
}

std::vector<std::pair<const Node*, std::string>> renameDuplicateNodes(const Graph& graph) {
  std::vector<std::pair<const Node*, std::string>> renamed;
  // With the last suffix that was tried for each.
  absl::flat_hash_map<std::string_view, size_t> names;
  for (const Node& node : graph.nodes()) {
    if (node.name.empty()) continue;
    if (names.empty()) names.reserve(graph.nodeCount());
    if (!names.try_emplace(node.name, 0).second) renamed.emplace_back(&node, "");
  }
  for (auto& [node, name] : renamed) {
    do {
      name = fmt::format("{}_{}", node->name, ++names[node->name]);
    } while (names.contains(name));
  }
  return renamed;
}

}  // namespace onnxopt::io
