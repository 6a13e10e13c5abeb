#include "ir/opset/node_form.h"

#include <fmt/format.h>
#include <onnx/defs/schema.h>

#include <algorithm>

#include "ir/ops/redefinitions.h"
#include "ir/opset/revisions.h"
#include "ir/opset/schema_check.h"

namespace onnxopt::opset {
namespace {

/// Takes `form` from `version - 1` to `version`, or back.
void cross(NodeForm& form, const Node& node, int64_t version, bool isRaising) {
  if (const Revision* revision = findRevision(form.op, version)) {
    if (const Step step = isRaising ? revision->raise : revision->lower) step(form, node);
  } else if (isRedefinedBetween(node, version - 1, version)) {
    form.obstacle = fmt::format("its definition changed in opset {}", version);
  }
}

/// An attribute that the older opset lacks can go if it has its default value.
void dropNewDefaults(NodeForm& form, int64_t from, int64_t to) {
  const auto schemaIn = [&](int64_t version) {
    return onnx::OpSchemaRegistry::Schema(std::string(nameOf(form.op)), static_cast<int>(version),
                                          "");
  };
  const onnx::OpSchema* newer = schemaIn(from);
  const onnx::OpSchema* older = schemaIn(to);
  if (newer == nullptr || older == nullptr) return;
  std::erase_if(form.attributes, [&](const Attribute& attribute) {
    const auto found = newer->attributes().find(attribute.name);
    if (found == newer->attributes().end() || older->attributes().contains(attribute.name))
      return false;
    const onnx::AttributeProto& fallback = found->second.default_value;
    const auto* number = std::get_if<int64_t>(&attribute.value);
    const auto* text = std::get_if<std::string>(&attribute.value);
    return (number != nullptr && fallback.has_i() && *number == fallback.i()) ||
           (text != nullptr && fallback.has_s() && *text == fallback.s());
  });
}

std::string violationOf(const NodeForm& form, const Node& node, int64_t opset) {
  Signature signature = signatureOf(node);
  signature.op = form.op;
  signature.attributes = &form.attributes;
  signature.inputs.clear();
  for (const Operand& operand : form.operands)
    signature.inputs.push_back(operand.value != nullptr ? &operand.value->type : nullptr);
  return schemaViolation(signature, opset);
}

std::string obstacleOfOperator(Op op, int64_t from, int64_t to) {
  if (to < firstOpset(op))
    return from < firstOpset(op) ? "" : fmt::format("it is new in opset {}", firstOpset(op));
  return from < firstOpset(op) ? "its name is a standard one there" : "";
}

}  // namespace

NodeForm formIn(const Node& node, int64_t from, int64_t to) {
  // The name counts, as a pinned node must be converted too.
  NodeForm form{.op = findOp(node.opName().type, node.opName().domain)};
  if (!isStandard(form.op) || !node.opName().overload.empty()) return {};
  if (std::min(from, to) < firstOpset(form.op))
    return {.obstacle = obstacleOfOperator(form.op, from, to)};

  form.attributes = node.attributes();
  for (const Use& use : node.operands()) form.operands.push_back({.value = use.value()});
  for (int64_t version = from + 1; version <= to && form.obstacle.empty(); ++version)
    cross(form, node, version, /*isRaising=*/true);
  for (int64_t version = from; version > to && form.obstacle.empty(); --version)
    cross(form, node, version, /*isRaising=*/false);
  // Loop counts its operands by position, even if it has only the two optional ones.
  while (!node.hasSubgraphs() && !form.operands.empty() && form.operands.back().isOmitted())
    form.operands.pop_back();
  if (!form.obstacle.empty()) return form;

  if (to < firstOpset(Op::CastLike) && std::ranges::any_of(form.operands, &Operand::needsCast))
    form.obstacle = "the type of its input is not known";
  if (to < from) {
    dropNewDefaults(form, from, to);
    if (const std::string violation = violationOf(form, node, to); !violation.empty())
      form.obstacle = "there it " + violation;
  }
  return form;
}

}  // namespace onnxopt::opset
