#include "ir/io/proto/external_tensors.h"

#include <array>
#include <optional>

namespace onnxopt::io {
namespace {

enum class ProtoType : uint8_t { Model, Function, Graph, Node, Attribute, Sparse, Tensor };

struct Nesting {
  ProtoType outer;
  Tag tag;
  ProtoType inner;
};

/// The fields that lead from a model to its tensors.
constexpr auto kNestings = std::to_array<Nesting>({
    {ProtoType::Model, model_tag::kGraph, ProtoType::Graph},
    {ProtoType::Model, model_tag::kFunction, ProtoType::Function},
    {ProtoType::Function, function_tag::kNode, ProtoType::Node},
    {ProtoType::Function, function_tag::kAttributeDefault, ProtoType::Attribute},
    {ProtoType::Graph, graph_tag::kNode, ProtoType::Node},
    {ProtoType::Graph, graph_tag::kInitializer, ProtoType::Tensor},
    {ProtoType::Graph, graph_tag::kSparseInitializer, ProtoType::Sparse},
    {ProtoType::Node, node_tag::kAttribute, ProtoType::Attribute},
    {ProtoType::Attribute, attribute_tag::kTensor, ProtoType::Tensor},
    {ProtoType::Attribute, attribute_tag::kTensors, ProtoType::Tensor},
    {ProtoType::Attribute, attribute_tag::kGraph, ProtoType::Graph},
    {ProtoType::Attribute, attribute_tag::kGraphs, ProtoType::Graph},
    {ProtoType::Attribute, attribute_tag::kSparseTensor, ProtoType::Sparse},
    {ProtoType::Sparse, sparse_tag::kValues, ProtoType::Tensor},
    {ProtoType::Sparse, sparse_tag::kIndices, ProtoType::Tensor},
});

std::optional<ProtoType> nestedType(ProtoType outer, Tag tag, int depth) {
  constexpr int kDeepestMessage = 100;
  if (depth > kDeepestMessage) throw WireError("the file nests deeper than protobuf allows");
  for (const Nesting& nesting : kNestings) {
    if (nesting.outer == outer && nesting.tag == tag) return nesting.inner;
  }
  return std::nullopt;
}

ExternalEntries externalEntriesOf(const Message& tensor) {
  ExternalEntries entries;
  for (const Field& field : tensor) {
    if (field.tag() != tensor_tag::kExternalData) continue;
    const Message entry(field);
    entries.emplace_back(entry.text(entry_tag::kKey), entry.text(entry_tag::kValue));
  }
  return entries;
}

void visitEntries(const Message& message, ProtoType type, int depth,
                  const std::function<void(const ExternalEntries&)>& visit) {
  if (type == ProtoType::Tensor) {
    if (const ExternalEntries entries = externalEntriesOf(message); !entries.empty())
      visit(entries);
    return;
  }
  for (const Field& field : message) {
    if (const auto inner = nestedType(type, field.tag(), depth))
      visitEntries(Message(field), *inner, depth + 1, visit);
  }
}

void replaceEntries(const Message& message, ProtoType type, int depth,
                    const std::function<ExternalEntries()>& next, WireWriter& out) {
  bool isExternal = false;
  for (const Field& field : message) {
    if (const auto inner = nestedType(type, field.tag(), depth)) {
      out.message(field.tag(),
                  [&] { replaceEntries(Message(field), *inner, depth + 1, next, out); });
    } else if (type == ProtoType::Tensor && field.tag() == tensor_tag::kExternalData) {
      isExternal = true;
    } else {
      out.verbatim(field.verbatim());
    }
  }
  if (isExternal) encodeEntries(next(), out);
}

}  // namespace

void forEachExternalTensor(const Message& model,
                           const std::function<void(const ExternalEntries&)>& visit) {
  visitEntries(model, ProtoType::Model, 0, visit);
}

WireWriter withExternalEntries(const Message& model, const std::function<ExternalEntries()>& next) {
  WireWriter out;
  replaceEntries(model, ProtoType::Model, 0, next, out);
  return out;
}

std::string entryValue(const ExternalEntries& entries, std::string_view key) {
  std::string found;
  for (const auto& [name, value] : entries) {
    if (name == key) found = value;
  }
  return found;
}

}  // namespace onnxopt::io
