#pragma once

#include <optional>

#include "ir/model.h"
#include "ir/ops/axis_renaming.h"

namespace onnxopt {

/// Creates nodes at one place, in the form of the model's opset, and infers their types at once.
class Builder {
 public:
  /// Builds in front of `before`, or at the end of `graph`.
  explicit Builder(Graph& graph, Node* before = nullptr) : graph_(&graph), before_(before) {}
  virtual ~Builder() = default;

  void setInsertionPoint(Graph& graph, Node* before = nullptr);
  Graph& graph() const { return *graph_; }
  Model& model() const { return graph_->model(); }
  int64_t opset() const { return model().opset(); }
  /// Whether `op` is in the model's opset, and not among its avoidedOps. Ask before creating any
  /// operator beyond the plainest.
  bool has(Op op) const { return isInOpset(op) && !model().avoidedOps[static_cast<size_t>(op)]; }

  Value* constant(TensorPtr tensor);
  /// A rank 1 constant of int64.
  Value* list(const Ints& values) { return constant(Tensor::list(values)); }
  Value* scalar(DType dtype, double value) { return constant(Tensor::scalar(dtype, value)); }

  Node& createNode(Op op, const Values& inputs, Attributes attributes = {}, size_t outputCount = 1);
  Value* create(Op op, const Values& inputs, Attributes attributes = {}) {
    return createNode(op, inputs, std::move(attributes)).output();
  }
  /// A node with the operator, name, metadata and attributes of `original`, but these inputs and
  /// with `overrides` set. `original` has no subgraphs.
  Node& createLike(const Node& original, const Values& inputs, Attributes overrides = {});

  /// createLike, for operands whose axes are renamed. See remappedArguments, which must accept the
  /// two.
  Node& rebuild(const Node& original, Values inputs, const AxisRenaming& renaming);

  Value* cast(Value* x, DType to);
  Value* concat(const Values& parts, int64_t axis);
  Value* transpose(Value* x, Ints permutation);
  Value* reshape(Value* x, const Ints& target);
  // Before opset 11, axes must not be negative.
  Value* squeeze(Value* x, const Ints& axes);
  Value* unsqueeze(Value* x, const Ints& axes);
  /// Steps, if there are any, need opset 10.
  Value* slice(Value* x, const Ints& starts, const Ints& ends, const Ints& axes,
               const Ints& steps = {});
  Node& split(Value* x, int64_t axis, const Ints& sizes);
  /// No axes means all.
  Value* reduce(Op reduction, Value* x, const Ints& axes, bool keepDims);
  /// Dimensions `begin` to `end` of `x`, as a rank 1 tensor.
  Value* dimensions(Value* x, int64_t begin, int64_t end);

 protected:
  virtual void created(Node& /*node*/) {}
  virtual void created(Value& /*constant*/) {}

 private:
  bool isInOpset(Op op) const { return isStandard(op) && opset() >= firstOpset(op); }
  Node& finish(Node& node);
  Node& createWithList(Op op, Value* x, std::string_view name, const Ints& values,
                       int64_t inputSinceOpset, Attributes attributes = {}, size_t outputCount = 1);

  Graph* graph_;
  Node* before_;
};

}  // namespace onnxopt
