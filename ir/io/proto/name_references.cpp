#include "ir/io/proto/name_references.h"

#include <algorithm>

#include "ir/io/proto/wire_reader.h"
#include "ir/io/proto/wire_writer.h"

namespace onnxopt::io {
namespace {

std::vector<std::string_view> namesIn(const Message& annotation) {
  std::vector<std::string_view> names = {annotation.text(quantization_tag::kTensorName)};
  for (const Field& field : annotation) {
    if (field.tag() == quantization_tag::kParameter)
      names.push_back(Message(field).text(entry_tag::kValue));
  }
  return names;
}

}  // namespace

std::vector<std::string> annotatedNames(const Graph& graph) {
  std::vector<std::string> all;
  for (const Field& field : Message(graph.extras)) {
    if (field.tag() != graph_tag::kQuantizationAnnotation) continue;
    for (const std::string_view name : namesIn(Message(field))) all.emplace_back(name);
  }
  return all;
}

std::string withoutDanglingAnnotations(std::string_view extras,
                                       absl::FunctionRef<bool(std::string_view)> exists) {
  std::string kept;
  for (const Field& field : Message(extras)) {
    if (field.tag() != graph_tag::kQuantizationAnnotation ||
        std::ranges::all_of(namesIn(Message(field)), exists))
      kept += field.verbatim();
  }
  return kept;
}

bool isSharded(const Node& node) {
  return !node.extras.empty() &&
         Message(node.extras).child(node_tag::kDeviceConfiguration).isPresent();
}

std::string withoutDanglingShards(std::string_view extras,
                                  std::span<const std::string_view> names) {
  const auto dangles = [&](const Field& field) {
    return field.tag() == sharding_tag::kSpec &&
           std::ranges::count(names, Message(field).text(sharding_tag::kTensorName)) == 0;
  };
  WireWriter out;
  for (const Field& field : Message(extras)) {
    if (field.tag() != node_tag::kDeviceConfiguration) {
      out.verbatim(field.verbatim());
      continue;
    }
    out.message(field.tag(), [&] {
      for (const Field& inner : Message(field)) {
        if (!dangles(inner)) out.verbatim(inner.verbatim());
      }
    });
  }
  return out.toString();
}

}  // namespace onnxopt::io
