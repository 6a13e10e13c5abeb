#include "ir/ops/training_ops.h"

namespace onnxopt {

std::string_view pythonFunctionOf(const Node& node) {
  std::string_view name = node.stringAttribute("func_name", "");
  if (const size_t dot = name.rfind('.'); dot != std::string_view::npos)
    name.remove_prefix(dot + 1);
  if (name.starts_with('_')) name.remove_prefix(1);
  return name;
}

bool isPaddingMarker(const Node& node) {
  if (node.opName().type != kPythonOp || node.opName().domain != kContribDomain) return false;
  if (node.isPinned() || node.input(0) == nullptr) return false;
  if (node.outputCount() != 1 && node.outputCount() != 2) return false;
  return pythonFunctionOf(node) == kFlagOnIds || pythonFunctionOf(node) == kFlagOnResult;
}

bool isAtenEmbedding(const Node& node) {
  return node.opName().domain == kAtenDomain && node.opName().type == "ATen" && !node.isPinned() &&
         node.stringAttribute("operator", "") == "embedding" && node.input(0) != nullptr &&
         node.input(1) != nullptr && node.outputCount() == 1 && node.output() != nullptr;
}

}  // namespace onnxopt
