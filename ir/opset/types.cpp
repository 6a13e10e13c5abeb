#include "ir/opset/types.h"

#include <fmt/format.h>

#include <algorithm>

namespace onnxopt::io {
namespace {

/// The last of `formals` stands for any further values.
const Value* firstMisfit(std::span<Value* const> values,
                         const std::vector<onnx::OpSchema::FormalParameter>& formals) {
  for (size_t i = 0; i < values.size() && !formals.empty(); ++i) {
    const Value* value = values[i];
    if (value == nullptr || !value->type.isTensor() || value->dtype() == DType::Undefined) continue;
    const std::string spelling = fmt::format("tensor({})", nameOf(value->dtype()));
    const auto& allowed = formals[std::min(i, formals.size() - 1)].GetTypes();
    if (std::ranges::none_of(allowed, [&](onnx::DataType type) { return *type == spelling; }))
      return value;
  }
  return nullptr;
}

}  // namespace

void checkElementTypes(const Node& node, const onnx::OpSchema& target, OpsetChange change) {
  const Value* misfit = firstMisfit(node.inputs(), target.inputs());
  if (misfit == nullptr) misfit = firstMisfit(node.outputs(), target.outputs());
  if (misfit != nullptr)
    refuseConversion(node, change, fmt::format("there it lacks {}", nameOf(misfit->dtype())));
}

}  // namespace onnxopt::io
