#pragma once

#include <absl/functional/function_ref.h>

#include <string>
#include <utility>
#include <vector>

#include "ir/model.h"

// Nodes with their types, for `inspect`. As in describe.h, names are not yet safe to print, and
// functions are inlined on the way.

namespace onnxopt {

/// All fields are empty for an optional one that is left out.
struct ValueDescription {
  std::string name = {};
  std::string type = {};
  /// The elements of a small constant or a computed shape, as "{1, seq}". Empty if unknown.
  std::string contents = {};
};

struct NodeDescription {
  std::string name;
  /// "Add", or "com.microsoft::Attention".
  std::string op;
  /// How many subgraphs deep it lies.
  size_t depth = 0;
  std::vector<ValueDescription> inputs = {};
  std::vector<ValueDescription> outputs = {};
  /// Names, and values as text.
  std::vector<std::pair<std::string, std::string>> attributes = {};
  /// Whether it is the one that describeNodesAround was asked about.
  bool isCentre = false;
};

using NodeVisitor = absl::FunctionRef<void(const NodeDescription&)>;

/// Visits all nodes but constants in order, each before those of its subgraphs.
void describeNodes(Model& model, NodeVisitor visit);

/// The same for the node or value `name`, and those up to two steps before and after it. Returns
/// how many further neighbours were left out, to fit a screen. Throws UsageError.
size_t describeNodesAround(Model& model, const std::string& name, NodeVisitor visit);

}  // namespace onnxopt
