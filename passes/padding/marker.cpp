#include "passes/padding/marker.h"

#include <algorithm>

#include "ir/structure.h"

namespace onnxopt::padding {
namespace {

constexpr std::string_view kModule = "onnxruntime.training.ortmodule._runtime_inspector.";
/// PythonOp has no attribute for a mask, so its name goes into the comment, behind this.
constexpr std::string_view kMaskPrefix = "padding_mask=";

template <typename Visit>
void forEachMarker(const Model& model, Visit visit) {
  const auto visitMarker = [&](Node& node) {
    if (isPaddingMarker(node)) visit(node);
  };
  forEachNode(model.graph(), visitMarker);
  for (const Function& function : model.functions) forEachNode(*function.body, visitMarker);
}

Attributes attributesOfMarker(const Value& ids, const PaddingSource& source) {
  const Ints types = {static_cast<int64_t>(ids.type.isTensor() ? ids.dtype() : DType::Int64)};
  const Ints ranks = {static_cast<int64_t>(ids.rank().value_or(2))};
  Attributes attributes = {{"func_name", std::string(kModule).append(kFlagOnIds)},
                           {"input_convention", std::string(source.padId ? "dc" : "d")},
                           {"input_requires_grads", Ints{0}},
                           {"input_tensor_ranks", ranks},
                           {"input_tensor_types", types},
                           {"output_tensor_ranks", ranks},
                           {"output_tensor_types", types},
                           {"training_mode", int64_t{0}}};
  if (source.padId) {
    attributes.push_back({"input_int_scalar_positions", Ints{1}});
    attributes.push_back({"input_int_scalars", Ints{*source.padId}});
  }
  if (!source.mask.empty())
    attributes.push_back({"comment", std::string(kMaskPrefix) + source.mask});
  return attributes;
}

bool usesDomain(const Graph& graph, std::string_view domain) {
  return anyNode(graph, [&](const Node& node) { return node.opName().domain == domain; });
}

}  // namespace

bool isContextRead(const Node& marker) {
  return marker.outputCount() == 2 && marker.output(0) != nullptr && !marker.output(0)->isUnused();
}

std::vector<const Node*> findPaddingMarkers(const Model& model) {
  std::vector<const Node*> markers;
  forEachMarker(model, [&](const Node& marker) { markers.push_back(&marker); });
  return markers;
}

bool followsEmbedding(const Node& marker) { return pythonFunctionOf(marker) == kFlagOnResult; }

PaddingSource sourceIn(const Node& marker) {
  PaddingSource source;
  if (followsEmbedding(marker)) return source;
  const auto* scalars = marker.attribute<Ints>("input_int_scalars");
  if (scalars != nullptr && !scalars->empty()) source.padId = scalars->front();
  const std::string_view comment = marker.stringAttribute("comment", "");
  if (comment.starts_with(kMaskPrefix)) source.mask = comment.substr(kMaskPrefix.size());
  return source;
}

void insertPaddingMarker(Node& reader, size_t index, const PaddingSource& source) {
  Model& model = reader.model();
  if (!model.opset(kContribDomain)) model.opsets.push_back({std::string(kContribDomain), 1});
  Value* ids = reader.input(index);
  Node& marker =
      reader.graph().addNode(model.opName(kContribDomain, kPythonOp), {&ids, 1}, 2, &reader);
  marker.name = "padding_marker";
  marker.setAttributes(attributesOfMarker(*ids, source));
  marker.output(0)->name = "padding_marker_context";
  Value* marked = marker.output(1);
  marked->name = ids->name + "_marked";
  marked->type = ids->type;
  reader.setInput(index, marked);
}

size_t removePaddingMarkers(Model& model) {
  size_t removed = 0;
  forEachMarker(model, [&](Node& marker) {
    if (Value* marked = markedValueOf(marker)) marked->replaceAllUsesWith(marker.input(0));
    if (!marker.isUnused()) return;
    marker.graph().eraseNode(marker);
    ++removed;
  });
  if (removed > 0) dropUnusedImports(model, kContribDomain);
  return removed;
}

void dropUnusedImports(Model& model, std::string_view domain) {
  const auto isImport = [&](const OpsetImport& import) { return import.domain == domain; };
  bool needed = usesDomain(model.graph(), domain);
  for (Function& function : model.functions) {
    const bool used = usesDomain(*function.body, domain);
    if (!used) std::erase_if(function.opsets, isImport);
    needed = needed || used || function.name->domain == domain;
  }
  if (!needed) std::erase_if(model.opsets, isImport);
}

}  // namespace onnxopt::padding
