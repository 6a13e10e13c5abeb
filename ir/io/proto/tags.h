#pragma once

#include <cstdint>

// The fields of onnx.proto that the IR models. A tag is a field's number with its wire type, so a
// known number with the wrong type counts as an unknown field, as it does in protobuf.

namespace onnxopt::io {

using Tag = uint32_t;

enum class WireType : uint8_t { Varint = 0, Fixed64 = 1, Bytes = 2, Fixed32 = 5 };

constexpr Tag makeTag(uint32_t number, WireType type) {
  return number << 3U | static_cast<uint32_t>(type);
}
constexpr uint32_t numberOf(Tag tag) { return tag >> 3U; }
constexpr WireType wireTypeOf(Tag tag) { return static_cast<WireType>(tag & 7U); }
constexpr Tag varintTag(uint32_t number) { return makeTag(number, WireType::Varint); }
constexpr Tag bytesTag(uint32_t number) { return makeTag(number, WireType::Bytes); }

/// The other encoding of a repeated number: all elements in one field.
constexpr Tag packed(Tag tag) { return bytesTag(numberOf(tag)); }

namespace model_tag {
inline constexpr Tag kIrVersion = varintTag(1);
inline constexpr Tag kGraph = bytesTag(7);
inline constexpr Tag kOpset = bytesTag(8);
inline constexpr Tag kTrainingInfo = bytesTag(20);
inline constexpr Tag kFunction = bytesTag(25);
inline constexpr Tag kMetadata = bytesTag(14);
}  // namespace model_tag

namespace training_tag {
inline constexpr Tag kInitialization = bytesTag(1);
inline constexpr Tag kAlgorithm = bytesTag(2);
}  // namespace training_tag

namespace opset_tag {
inline constexpr Tag kDomain = bytesTag(1);
inline constexpr Tag kVersion = varintTag(2);
}  // namespace opset_tag

namespace function_tag {
inline constexpr Tag kName = bytesTag(1);
inline constexpr Tag kInput = bytesTag(4);
inline constexpr Tag kOutput = bytesTag(5);
inline constexpr Tag kAttributeName = bytesTag(6);
inline constexpr Tag kNode = bytesTag(7);
inline constexpr Tag kOpset = bytesTag(9);
inline constexpr Tag kDomain = bytesTag(10);
inline constexpr Tag kAttributeDefault = bytesTag(11);
inline constexpr Tag kValueInfo = bytesTag(12);
inline constexpr Tag kOverload = bytesTag(13);
}  // namespace function_tag

namespace graph_tag {
inline constexpr Tag kNode = bytesTag(1);
inline constexpr Tag kName = bytesTag(2);
inline constexpr Tag kInitializer = bytesTag(5);
inline constexpr Tag kInput = bytesTag(11);
inline constexpr Tag kOutput = bytesTag(12);
inline constexpr Tag kValueInfo = bytesTag(13);
inline constexpr Tag kQuantizationAnnotation = bytesTag(14);
inline constexpr Tag kSparseInitializer = bytesTag(15);
}  // namespace graph_tag

namespace node_tag {
inline constexpr Tag kInput = bytesTag(1);
inline constexpr Tag kOutput = bytesTag(2);
inline constexpr Tag kName = bytesTag(3);
inline constexpr Tag kOpType = bytesTag(4);
inline constexpr Tag kAttribute = bytesTag(5);
inline constexpr Tag kDomain = bytesTag(7);
inline constexpr Tag kOverload = bytesTag(8);
inline constexpr Tag kDeviceConfiguration = bytesTag(10);
}  // namespace node_tag

/// TensorAnnotation.
namespace quantization_tag {
inline constexpr Tag kTensorName = bytesTag(1);
inline constexpr Tag kParameter = bytesTag(2);
}  // namespace quantization_tag

/// NodeDeviceConfigurationProto and its ShardingSpecProto.
namespace sharding_tag {
inline constexpr Tag kSpec = bytesTag(2);
inline constexpr Tag kTensorName = bytesTag(1);
}  // namespace sharding_tag

namespace attribute_tag {
inline constexpr Tag kName = bytesTag(1);
inline constexpr Tag kFloat = makeTag(2, WireType::Fixed32);
inline constexpr Tag kInt = varintTag(3);
inline constexpr Tag kString = bytesTag(4);
inline constexpr Tag kTensor = bytesTag(5);
inline constexpr Tag kGraph = bytesTag(6);
inline constexpr Tag kFloats = makeTag(7, WireType::Fixed32);
inline constexpr Tag kInts = varintTag(8);
inline constexpr Tag kStrings = bytesTag(9);
inline constexpr Tag kTensors = bytesTag(10);
inline constexpr Tag kGraphs = bytesTag(11);
inline constexpr Tag kType = varintTag(20);
inline constexpr Tag kReference = bytesTag(21);
inline constexpr Tag kSparseTensor = bytesTag(22);
}  // namespace attribute_tag

/// AttributeProto::AttributeType, as far as the IR models it.
enum class AttributeKind : int32_t {
  Undefined,
  Float,
  Int,
  String,
  Tensor,
  Graph,
  Floats,
  Ints,
  Strings,
  Tensors,
  Graphs,
  SparseTensor,
};

namespace tensor_tag {
inline constexpr Tag kDims = varintTag(1);
inline constexpr Tag kDataType = varintTag(2);
inline constexpr Tag kFloatData = makeTag(4, WireType::Fixed32);
inline constexpr Tag kInt32Data = varintTag(5);
inline constexpr Tag kStringData = bytesTag(6);
inline constexpr Tag kInt64Data = varintTag(7);
inline constexpr Tag kName = bytesTag(8);
inline constexpr Tag kRawData = bytesTag(9);
inline constexpr Tag kDoubleData = makeTag(10, WireType::Fixed64);
inline constexpr Tag kUInt64Data = varintTag(11);
inline constexpr Tag kExternalData = bytesTag(13);
inline constexpr Tag kIsExternal = varintTag(14);
}  // namespace tensor_tag

namespace sparse_tag {
inline constexpr Tag kValues = bytesTag(1);
inline constexpr Tag kIndices = bytesTag(2);
inline constexpr Tag kDims = varintTag(3);
}  // namespace sparse_tag

namespace entry_tag {
inline constexpr Tag kKey = bytesTag(1);
inline constexpr Tag kValue = bytesTag(2);
}  // namespace entry_tag

namespace value_info_tag {
inline constexpr Tag kName = bytesTag(1);
inline constexpr Tag kType = bytesTag(2);
}  // namespace value_info_tag

/// TypeProto and the messages within it.
namespace type_tag {
inline constexpr Tag kTensor = bytesTag(1);
inline constexpr Tag kSequence = bytesTag(4);
inline constexpr Tag kMap = bytesTag(5);
inline constexpr Tag kOpaque = bytesTag(7);
inline constexpr Tag kSparseTensor = bytesTag(8);
inline constexpr Tag kOptional = bytesTag(9);
inline constexpr Tag kElementType = varintTag(1);
inline constexpr Tag kShape = bytesTag(2);
inline constexpr Tag kDim = bytesTag(1);
inline constexpr Tag kDimValue = varintTag(1);
inline constexpr Tag kDimParam = bytesTag(2);
}  // namespace type_tag

}  // namespace onnxopt::io
