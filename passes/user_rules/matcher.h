#pragma once

#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "passes/user_rules/rule_file.h"

namespace onnxopt::user_rules {

/// One place where a pattern occurs in the model.
struct Match {
  /// The model's nodes, in the order of UserRule::nodes.
  std::vector<Node*> nodes;
  /// The pattern's inputs and results, each with the model's value.
  std::vector<std::pair<const Value*, Value*>> values;
  /// What each attribute reference stands for, which may be no attribute.
  std::vector<std::pair<std::string_view, std::optional<Attribute>>> attributes;

  /// Null if `value` of the pattern is not bound.
  Value* valueFor(const Value* value) const;
  const std::optional<Attribute>* attributeFor(std::string_view reference) const;
};

/// An occurrence of the pattern that ends in `root`, and that can be taken out of the graph. The
/// cost depends on the pattern alone.
std::optional<Match> matchAt(const UserRule& rule, Node& root);

}  // namespace onnxopt::user_rules
