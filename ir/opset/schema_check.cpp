#include "ir/opset/schema_check.h"

#include <fmt/format.h>
#include <onnx/defs/schema.h>

#include <algorithm>
#include <map>

#include "ir/model.h"
#include "ir/support/error.h"

namespace onnxopt {
namespace {

using Formal = onnx::OpSchema::FormalParameter;

const onnx::OpSchema* standardSchema(std::string_view type, int64_t opset) {
  return onnx::OpSchemaRegistry::Schema(std::string(type), static_cast<int>(opset), "");
}

/// Empty for a type that we do not know.
std::string tensorTypeString(DType dtype) {
  return bitWidth(dtype) > 0 || dtype == DType::String ? fmt::format("tensor({})", nameOf(dtype))
                                                       : "";
}

std::string typeStringOf(const onnx::TypeProto& type) {
  const auto wrapped = [](std::string_view opening, const onnx::TypeProto& element) {
    const std::string inner = typeStringOf(element);
    return inner.empty() ? "" : fmt::format("{}{})", opening, inner);
  };
  if (type.has_sequence_type()) return wrapped("seq(", type.sequence_type().elem_type());
  if (type.has_optional_type()) return wrapped("optional(", type.optional_type().elem_type());
  // No standard operator takes a map.
  return type.has_map_type() ? "map"
                             : tensorTypeString(static_cast<DType>(type.tensor_type().elem_type()));
}

/// A type as schemas write it, "seq(tensor(float))", or empty if it is not known.
std::string typeStringOf(const Type& type) {
  if (type.composite == nullptr) return tensorTypeString(type.dtype);
  onnx::TypeProto proto;
  return proto.ParseFromString(*type.composite) ? typeStringOf(proto) : "";
}

bool allows(const Formal& formal, const std::string& typeString) {
  return std::ranges::any_of(formal.GetTypes(),
                             [&](onnx::DataType type) { return *type == typeString; });
}

/// Binds the schema's type variables to the types of a node's operands and results.
class TypeChecker {
 public:
  /// Opsets after libonnx's newest allow types that its schemas do not list.
  explicit TypeChecker(bool knowsAllowedTypes) : knowsAllowedTypes_(knowsAllowedTypes) {}

  /// The last of `formals` stands for any further values.
  std::string check(std::span<const Type* const> types, const std::vector<Formal>& formals) {
    for (size_t i = 0; i < types.size() && !formals.empty(); ++i) {
      const Formal& formal = formals[std::min(i, formals.size() - 1)];
      const std::string type = types[i] != nullptr ? typeStringOf(*types[i]) : "";
      if (type.empty()) continue;
      if (knowsAllowedTypes_ && !allows(formal, type)) return "does not take " + type;
      if (!formal.GetIsHomogeneous()) continue;
      const std::string& bound = bindings_.try_emplace(formal.GetTypeStr(), type).first->second;
      if (bound != type) return fmt::format("does not take both {} and {}", bound, type);
    }
    return "";
  }

 private:
  bool knowsAllowedTypes_;
  std::map<std::string, std::string> bindings_;
};

std::string attributeViolation(const Attributes& attributes, const onnx::OpSchema& schema) {
  for (const Attribute& attribute : attributes) {
    if (!schema.attributes().contains(attribute.name))
      return "has no attribute " + quote(attribute.name);
  }
  for (const auto& [name, attribute] : schema.attributes()) {
    if (attribute.required && std::ranges::count(attributes, name, &Attribute::name) == 0)
      return "needs the attribute " + quote(name);
  }
  return "";
}

}  // namespace

Signature signatureOf(const Node& node) {
  const auto typeOf = [](const Value* value) { return value != nullptr ? &value->type : nullptr; };
  Signature signature{node.opName().op, {}, {}, &node.attributes()};
  for (const Use& use : node.operands()) signature.inputs.push_back(typeOf(use.value()));
  for (const Value* output : node.outputs()) signature.outputs.push_back(typeOf(output));
  return signature;
}

std::string schemaViolation(const Signature& node, int64_t opset) {
  if (!isStandard(node.op)) return "";
  if (opset < firstOpset(node.op)) return "does not exist";
  const onnx::OpSchema* schema = standardSchema(nameOf(node.op), opset);
  if (schema == nullptr) return "";
  if (std::ssize(node.inputs) < schema->min_input() ||
      std::ssize(node.inputs) > schema->max_input())
    return fmt::format("does not take {} inputs", node.inputs.size());
  if (std::ssize(node.outputs) < schema->min_output() ||
      std::ssize(node.outputs) > schema->max_output())
    return fmt::format("does not give {} outputs", node.outputs.size());
  TypeChecker types(opset <= kNewestSchemaOpset);
  std::string violation = attributeViolation(*node.attributes, *schema);
  if (violation.empty()) violation = types.check(node.inputs, schema->inputs());
  if (violation.empty()) violation = types.check(node.outputs, schema->outputs());
  return violation;
}

std::string schemaViolation(const Node& node, int64_t opset) {
  return schemaViolation(signatureOf(node), opset);
}

bool identityTakes(const Value& value, const Model& model) {
  if (model.opset() == 0) return false;
  if (value.type.composite == nullptr) return true;
  return allows(standardSchema("Identity", model.opset())->inputs().front(),
                typeStringOf(value.type));
}

}  // namespace onnxopt
