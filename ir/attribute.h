#pragma once

#include <string>
#include <variant>
#include <vector>

#include "ir/tensor/tensor.h"

namespace onnxopt {

class Graph;

/// In a function's body: the value of the caller's attribute `name`.
struct AttributeReference {
  std::string name;
  /// An AttributeProto::AttributeType.
  int32_t type = 0;
};

/// monostate stands for a kind that no pass reads (types, lists of sparse tensors, newer kinds).
/// Its type tag and payload are in Attribute::extras.
using AttributeValue =
    std::variant<std::monostate, int64_t, float, std::string, Ints, std::vector<float>,
                 std::vector<std::string>, TensorPtr, std::vector<TensorPtr>, SparseTensorPtr,
                 Graph*, std::vector<Graph*>, AttributeReference>;

struct Attribute {
  std::string name;
  AttributeValue value;
  /// See Node::extras.
  std::string extras = {};
};
using Attributes = std::vector<Attribute>;

/// Whether the two are known to mean the same: floats bit for bit, and no two subgraphs.
bool sameValue(const Attribute& a, const Attribute& b);

/// The same names with the same values, in any order.
bool sameAttributes(const Attributes& a, const Attributes& b);

/// Equal whenever sameAttributes holds. It varies between runs, so it must not order anything.
size_t hashOf(const Attributes& attributes);

}  // namespace onnxopt
