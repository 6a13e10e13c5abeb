#include "ir/io/proto/attribute_decoder.h"

#include <cstring>

#include "ir/io/proto/tensor_decoder.h"

namespace onnxopt::io {
namespace {

using namespace attribute_tag;
using Kind = AttributeKind;

/// The kind of attribute whose value a field holds, or Undefined.
Kind kindHeldBy(Tag tag) {
  switch (tag) {
    case kFloat:
      return Kind::Float;
    case kInt:
      return Kind::Int;
    case kString:
      return Kind::String;
    case kTensor:
      return Kind::Tensor;
    case kGraph:
      return Kind::Graph;
    case kFloats:
    case packed(kFloats):
      return Kind::Floats;
    case kInts:
    case packed(kInts):
      return Kind::Ints;
    case kStrings:
      return Kind::Strings;
    case kTensors:
      return Kind::Tensors;
    case kGraphs:
      return Kind::Graphs;
    case kSparseTensor:
      return Kind::SparseTensor;
    default:
      return Kind::Undefined;
  }
}

void appendFloats(const Field& field, std::vector<float>& list) {
  const std::string_view bytes = field.bytes();
  if (bytes.size() % sizeof(float) != 0) throw WireError("a list of floats is damaged");
  if (bytes.empty()) return;
  const size_t count = list.size();
  list.resize(count + bytes.size() / sizeof(float));
  std::memcpy(&list[count], bytes.data(), bytes.size());
}

/// What `append(field, list)` makes of the fields that hold a value of `kind`.
template <typename T, typename Append>
std::vector<T> collect(const Message& message, Kind kind, Append append) {
  std::vector<T> list;
  for (const Field& field : message) {
    if (kindHeldBy(field.tag()) == kind) append(field, list);
  }
  return list;
}

AttributeValue decodeValue(const Message& message, Kind kind, ExternalFiles& files,
                           DecodeSubgraph decodeSubgraph) {
  switch (kind) {
    case Kind::Float: {
      const std::vector<float> all = collect<float>(message, kind, appendFloats);
      return all.empty() ? 0.0F : all.back();
    }
    case Kind::Int: {
      int64_t value = 0;
      for (const Field& field : message) value = field.tag() == kInt ? field.integer() : value;
      return value;
    }
    case Kind::String:
      return std::string(message.text(kString));
    case Kind::Tensor:
      return decodeTensor(message.child(kTensor), files, TensorName::Keep);
    case Kind::SparseTensor:
      return decodeSparseTensor(message.child(kSparseTensor), files, TensorName::Keep);
    case Kind::Graph:
      return decodeSubgraph(message.child(kGraph));
    case Kind::Floats:
      return collect<float>(message, kind, appendFloats);
    case Kind::Ints:
      return collect<int64_t>(message, kind,
                              [](const Field& field, Ints& list) { field.appendIntegers(list); });
    case Kind::Strings:
      return collect<std::string>(
          message, kind, [](const Field& field, auto& list) { list.emplace_back(field.bytes()); });
    case Kind::Tensors:
      return collect<TensorPtr>(message, kind, [&](const Field& field, auto& list) {
        list.push_back(decodeTensor(Message(field), files, TensorName::Keep));
      });
    case Kind::Graphs:
      return collect<Graph*>(message, kind, [&](const Field& field, auto& list) {
        list.push_back(decodeSubgraph(Message(field)));
      });
    default:
      return std::monostate();
  }
}

/// Whether the field's meaning has gone into `attribute`.
bool isModelled(Tag tag, Kind kind, const Attribute& attribute) {
  if (tag == kName) return true;
  if (std::holds_alternative<std::monostate>(attribute.value)) return false;
  return tag == kType || tag == kReference || (kind != Kind::Undefined && kindHeldBy(tag) == kind);
}

}  // namespace

Attribute decodeAttribute(const Message& message, ExternalFiles& files,
                          DecodeSubgraph decodeSubgraph) {
  Attribute attribute;
  std::string_view reference;
  Kind kind = Kind::Undefined;
  Kind held = Kind::Undefined;
  for (const Field& field : message) {
    if (field.tag() == kName) attribute.name = field.bytes();
    if (field.tag() == kType) kind = static_cast<Kind>(field.integer());
    if (field.tag() == kReference) reference = field.bytes();
    if (held == Kind::Undefined) held = kindHeldBy(field.tag());
  }
  if (kind == Kind::Undefined) kind = held;  // The oldest files do not say.

  if (reference.empty()) {
    attribute.value = decodeValue(message, kind, files, decodeSubgraph);
  } else {
    attribute.value = AttributeReference{std::string(reference), static_cast<int32_t>(kind)};
  }
  for (const Field& field : message) {
    if (!isModelled(field.tag(), kind, attribute)) attribute.extras += field.verbatim();
  }
  return attribute;
}

}  // namespace onnxopt::io
