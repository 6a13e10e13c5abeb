#pragma once

#include <string>

#include "passes/inspect/describe.h"
#include "passes/inspect/describe_nodes.h"

namespace onnxopt::cli {

std::string toJson(const ModelDescription& model);
std::string toJson(const ModelDescription& a, const ModelDescription& b);
std::string toJson(const TensorDescription& tensor);
/// Prints a document node by node, since there may be millions.
class NodeListWriter {
 public:
  void add(const NodeDescription& node);
  void finish(size_t omitted) const;

 private:
  bool isOpen_ = false;
};

}  // namespace onnxopt::cli
