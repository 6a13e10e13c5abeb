#pragma once

#include <string>
#include <vector>

#include "ir/node.h"

namespace onnxopt {

/// What a schema sees of a node. A type is null where the value is omitted or needs no check.
struct Signature {
  Op op;
  std::vector<const Type*> inputs;
  std::vector<const Type*> outputs;
  const Attributes* attributes;
};
Signature signatureOf(const Node& node);

/// How a standard node breaks its schema in `opset`, as a phrase: "does not take float8e5m2".
/// Empty if it does not, as far as its types are known. The first call loads libonnx's schemas.
std::string schemaViolation(const Signature& node, int64_t opset);
std::string schemaViolation(const Node& node, int64_t opset);

/// Whether the model's opset has an Identity for the type of `value`, which saving needs to give an
/// output a second name.
bool identityTakes(const Value& value, const Model& model);

}  // namespace onnxopt
