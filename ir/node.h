#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/attribute.h"
#include "ir/value.h"

namespace onnxopt {

class Model;

/// One operator applied to values. Created by Graph, and never moved or freed before the model.
///
/// While the rewrite driver runs, edit nodes through its Rewriter and not with the setters here.
class Node {
 public:
  Node(uint32_t id, const OpName& opName) : id_(id), op_(opName.op), opName_(&opName) {}
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node() = default;

  /// Dense within the model, in order of creation. Index side tables with it.
  uint32_t id() const { return id_; }
  Op op() const { return op_; }
  bool is(Op op) const { return op_ == op; }
  const OpName& opName() const { return *opName_; }
  Graph& graph() const { return *graph_; }
  Model& model() const;
  bool isErased() const { return graph_ == nullptr; }
  Node* next() const { return next_; }
  Node* previous() const { return previous_; }

  /// Protects the node from every pass: it is never erased, and op() is Opaque so no rule matches.
  void pin();
  bool isPinned() const { return pinned_; }
  /// Makes op() Opaque, for a use of a known operator that we do not understand.
  void makeOpaque() { op_ = Op::Opaque; }

  size_t inputCount() const { return uses_.size(); }
  /// Null for an input that is left out, by an empty name or by a short list.
  Value* input(size_t index) const { return index < uses_.size() ? uses_[index].value() : nullptr; }
  /// A copy. To walk the operands of a node that may be very wide, use operands().
  Values inputs() const;
  std::span<const Use> operands() const { return uses_; }
  /// Lengthens the list where needed.
  void setInput(size_t index, Value* value);
  void setInputs(std::span<Value* const> values);

  size_t outputCount() const { return outputs_.size(); }
  /// Null for an optional output that is left out.
  Value* output(size_t index = 0) const {
    return index < outputs_.size() ? outputs_[index] : nullptr;
  }
  std::span<Value* const> outputs() const { return outputs_; }
  Value* addOutput();
  /// Leaves out an optional output that nothing reads, keeping its position.
  void omitOutput(size_t index);
  /// Removes an output that nothing reads. Later outputs move up.
  void eraseOutput(size_t index);
  /// The same for each output that is marked, in O(outputs).
  void eraseOutputs(const std::vector<bool>& marked);
  /// Whether nothing reads any output.
  bool isUnused() const;

  const Attributes& attributes() const { return attributes_; }
  const Attribute* findAttribute(std::string_view name) const;
  /// Null if the attribute is absent or holds another type.
  template <typename T>
  const T* attribute(std::string_view name) const {
    const Attribute* found = findAttribute(name);
    return found != nullptr ? std::get_if<T>(&found->value) : nullptr;
  }
  int64_t intAttribute(std::string_view name, int64_t fallback) const;
  float floatAttribute(std::string_view name, float fallback) const;
  std::string_view stringAttribute(std::string_view name, std::string_view fallback) const;
  /// Both adopt any subgraph in the new value. Neither erases one that they displace.
  void setAttribute(std::string_view name, AttributeValue value);
  void setAttributes(Attributes attributes);
  void removeAttribute(std::string_view name);

  bool hasSubgraphs() const { return hasSubgraphs_; }
  std::vector<Graph*> subgraphs() const;
  /// Null if there is no such graph attribute.
  Graph* subgraph(std::string_view name) const;

  std::string name;
  /// The serialized protobuf fields that the IR does not model (doc_string, metadata_props, unknown
  /// fields), which saving writes back as they are.
  std::string extras;

 private:
  friend class Graph;
  void adoptSubgraphs();

  uint32_t id_;
  Op op_;
  bool pinned_ = false;
  bool hasSubgraphs_ = false;
  const OpName* opName_;
  Graph* graph_ = nullptr;
  Node* previous_ = nullptr;
  Node* next_ = nullptr;
  std::vector<Use> uses_;
  absl::InlinedVector<Value*, 2> outputs_;
  Attributes attributes_;
};

/// "Add node 'name'", for messages. Safe to print.
std::string describe(const Node& node);

}  // namespace onnxopt
