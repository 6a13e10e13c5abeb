#pragma once

#include <absl/container/flat_hash_map.h>

#include <functional>
#include <memory>
#include <optional>

#include "ir/model.h"

namespace onnxopt {

/// Copies nodes and graphs, within a model or into another. Tensors are shared, not copied.
///
/// An operand that was neither mapped nor copied stays as it is within a model. For another model
/// it must be a constant, which is then added there.
class Cloner {
 public:
  explicit Cloner(Model& target) : target_(target) {}

  void map(const Value* from, Value* to) { values_[from] = to; }
  Value* lookup(Value* value);

  /// Copies `node` with its subgraphs, which must be sorted, and maps its outputs.
  Node& cloneNode(const Node& node, Graph& into, Node* before = nullptr);
  /// Copies the inputs, nodes and outputs of `graph` into an empty graph.
  void cloneGraph(const Graph& graph, Graph& into);
  /// Copies any subgraphs in `attribute`.
  Attribute cloneAttribute(Attribute attribute);

  /// Optional. Gives the attribute that a reference stands for, or null to leave it out.
  std::function<const Attribute*(const AttributeReference&)> resolveReference;

 private:
  Type cloneType(Type type) const;
  Annotation cloneAnnotation(Annotation annotation) const;
  void describeLike(const Value& original, Value& copy);

  Model& target_;
  bool acrossModels_ = false;
  absl::flat_hash_map<const Value*, Value*> values_;
};

/// An independent copy of a sorted model. Constants that nothing reads are left out, and derived
/// dimensions other than constants are forgotten.
std::unique_ptr<Model> cloneModel(const Model& model);

}  // namespace onnxopt
