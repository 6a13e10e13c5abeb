#include "passes/measure/input_parts.h"

#include <fmt/format.h>
#include <onnx/onnx_pb.h>

#include "ir/model.h"

namespace onnxopt::measure {
namespace {

constexpr size_t kSequenceLength = 3;
constexpr size_t kMostParts = 256;

/// The keys that a DictVectorizer looks for, or else a few.
TensorPtr keysFor(const Value& map, DType dtype) {
  std::vector<std::string> words = {"a", "b", "c"};
  Ints numbers = {0, 1, 2};
  for (const Use& use : map.uses()) {
    const Node& user = use.user();
    if (const auto* known = user.attribute<std::vector<std::string>>("string_vocabulary")) {
      words = *known;
    }
    if (const auto* known = user.attribute<Ints>("int64_vocabulary")) numbers = *known;
  }
  return dtype == DType::String ? Tensor::fromStrings({std::ssize(words)}, words)
                                : Tensor::list(numbers);
}

std::optional<Dims> declaredShape(const onnx::TypeProto::Tensor& type, DimTable& table) {
  if (!type.has_shape()) return std::nullopt;
  Dims shape;
  for (const auto& dim : type.shape().dim()) {
    shape.push_back(dim.has_dim_value() ? Dim(dim.dim_value()) : table.symbol(dim.dim_param()));
  }
  return shape;
}

void addParts(const Value& input, const std::string& name, const onnx::TypeProto& type,
              std::vector<InputPart>& parts) {
  if (type.has_tensor_type()) {
    parts.push_back({name, static_cast<DType>(type.tensor_type().elem_type()),
                     declaredShape(type.tensor_type(), input.graph()->model().dims())});
  } else if (type.has_map_type()) {
    const TensorPtr keys = keysFor(input, static_cast<DType>(type.map_type().key_type()));
    const Dims shape = {Dim(keys->elementCount())};
    const auto values = static_cast<DType>(type.map_type().value_type().tensor_type().elem_type());
    parts.push_back({name + ".keys", keys->dtype(), shape, keys});
    parts.push_back({name + ".values", values, shape});
  } else if (type.has_sequence_type()) {
    for (size_t i = 0; i < kSequenceLength && parts.size() < kMostParts; ++i) {
      const size_t before = parts.size();
      addParts(input, fmt::format("{}[{}]", name, i), type.sequence_type().elem_type(), parts);
      if (parts.size() == before) break;
    }
  }
}

}  // namespace

std::vector<InputPart> partsOf(const Value& input) {
  if (input.type.composite == nullptr) {
    const Type& declared = input.declared != nullptr ? input.declared->type : input.type;
    return {{input.name, input.dtype(), declared.shape}};
  }
  std::vector<InputPart> parts;
  if (onnx::TypeProto type; type.ParseFromString(*input.type.composite)) {
    addParts(input, input.name, type, parts);
  }
  return parts;
}

}  // namespace onnxopt::measure
