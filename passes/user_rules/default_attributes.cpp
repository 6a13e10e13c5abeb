#include "passes/user_rules/default_attributes.h"

#include <onnx/defs/schema.h>

namespace onnxopt::user_rules {

std::optional<Attribute> attributeOrDefault(const Node& node, const std::string& name,
                                            int64_t version) {
  if (const Attribute* given = node.findAttribute(name)) return *given;
  const onnx::OpSchema* schema = onnx::OpSchemaRegistry::Schema(
      node.opName().type, static_cast<int>(version), node.opName().domain);
  if (schema == nullptr || !schema->attributes().contains(name)) return std::nullopt;
  const onnx::AttributeProto& value = schema->attributes().at(name).default_value;
  switch (value.type()) {
    case onnx::AttributeProto::INT:
      return Attribute{name, value.i()};
    case onnx::AttributeProto::FLOAT:
      return Attribute{name, value.f()};
    case onnx::AttributeProto::STRING:
      return Attribute{name, value.s()};
    case onnx::AttributeProto::INTS:
      return Attribute{name, Ints(value.ints().begin(), value.ints().end())};
    case onnx::AttributeProto::STRINGS:
      return Attribute{name,
                       std::vector<std::string>(value.strings().begin(), value.strings().end())};
    default:
      return std::nullopt;
  }
}

}  // namespace onnxopt::user_rules
