#pragma once

#include <absl/container/flat_hash_set.h>

#include <deque>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/model.h"

namespace onnxopt::io {

/// The names that one graph's values have in the file. They differ from each other and from all
/// names in the enclosing graphs, while graphs side by side may share them. The exception is the
/// interface of a custom operator's body, which the operator may bind by name.
class ValueNames {
 public:
  /// Names the inputs and results of `graph`, and the `constants` that it will hold. `table` has a
  /// place for each value of the model, and `outer` is null unless `graph` is a subgraph.
  ValueNames(const Graph& graph, std::span<Value* const> constants,
             std::vector<std::string_view>& table, const ValueNames* outer);

  /// For a value of this graph or of one around it. Empty for null.
  std::string_view of(const Value* value) const {
    return value != nullptr ? table_[value->id()] : std::string_view();
  }
  std::string_view ofOutput(size_t index) const;
  /// Whether a value of this graph or of one around it has `name`.
  bool isVisible(std::string_view name) const;

 private:
  bool isMain() const { return &graph_ == &graph_.model().graph(); }
  void keepBoundNames();
  bool claim(std::string_view name);
  void grant(const Value& value, std::string_view name);
  void invent(const Value& value);

  const Graph& graph_;
  std::vector<std::string_view>& table_;
  const ValueNames* outer_;
  absl::flat_hash_set<std::string_view> taken_;
  std::deque<std::string> invented_;
  size_t nextNumber_;
};

/// Non-empty names that no other node of `graph` has, for the nodes whose own name an earlier node
/// has too: ONNX Runtime refuses those. In the order of the graph.
std::vector<std::pair<const Node*, std::string>> renameDuplicateNodes(const Graph& graph);

}  // namespace onnxopt::io
