#pragma once

#include <string>
#include <vector>

#include "ir/node.h"

namespace onnxopt::opset {

/// An input of a converted node: a value of the graph, a new constant, or neither if it is omitted.
struct Operand {
  Value* value = nullptr;
  TensorPtr constant = nullptr;
  /// Whether the constant must be cast to the type of the first input, which is not known.
  bool needsCast = false;

  bool isOmitted() const { return value == nullptr && constant == nullptr; }
};

/// How one node is written in another opset.
struct NodeForm {
  Op op = Op::Opaque;
  std::vector<Operand> operands = {};
  Attributes attributes = {};
  /// Why no single node of that opset means the same, or empty.
  std::string obstacle = {};
};

/// Changes nothing in the graph. It trusts Value::type, and reads no weight.
NodeForm formIn(const Node& node, int64_t from, int64_t to);

}  // namespace onnxopt::opset
