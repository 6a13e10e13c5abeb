#include "ir/io/proto/model_decoder.h"

#include <absl/container/flat_hash_map.h>

#include "ir/io/proto/graph_decoder.h"
#include "ir/structure.h"

namespace onnxopt::io {
namespace {

OpsetImport decodeOpset(const Message& message) {
  OpsetImport opset;
  for (const Field& field : message) {
    if (field.tag() == opset_tag::kDomain) {
      opset.domain = field.bytes() == "ai.onnx" ? "" : field.bytes();
    } else if (field.tag() == opset_tag::kVersion) {
      opset.version = field.integer();
    } else {
      opset.extras += field.verbatim();
    }
  }
  return opset;
}

/// Of two imports of one domain the later counts, as in onnx's checker and ONNX Runtime.
std::vector<OpsetImport> decodeOpsets(const Message& message, Tag tag) {
  std::vector<OpsetImport> opsets;
  absl::flat_hash_map<std::string, size_t> positions;
  for (const Field& field : message) {
    if (field.tag() != tag) continue;
    OpsetImport opset = decodeOpset(Message(field));
    const size_t position = positions.try_emplace(opset.domain, opsets.size()).first->second;
    if (position == opsets.size()) opsets.emplace_back();
    opsets[position] = std::move(opset);
  }
  return opsets;
}

void sortGraphsOf(const Attribute& attribute) {
  if (const auto* one = std::get_if<Graph*>(&attribute.value)) sortTopologically(**one);
  if (const auto* many = std::get_if<std::vector<Graph*>>(&attribute.value)) {
    for (Graph* graph : *many) sortTopologically(*graph);
  }
}

Function decodeFunction(const Message& message, Model& model, ExternalFiles& files) {
  using namespace function_tag;
  Function function;
  function.name =
      &model.opName(message.text(kDomain), message.text(kName), message.text(kOverload));
  function.opsets = decodeOpsets(message, kOpset);
  function.body = &model.newGraph();
  GraphDecoder decoder(*function.body, files);
  for (const Field& field : message) {
    switch (field.tag()) {
      case kAttributeName:
        function.attributeNames.emplace_back(field.bytes());
        break;
      case kAttributeDefault:
        // The body's names are not defined yet, so a default graph cannot capture them.
        function.attributeDefaults.push_back(decoder.decodeAttribute(Message(field)));
        sortGraphsOf(function.attributeDefaults.back());
        break;
      case kName:
      case kDomain:
      case kOverload:
      case kOpset:
      case kInput:
      case kOutput:
      case kNode:
      case kValueInfo:
        break;
      default:
        function.extras += field.verbatim();
    }
  }
  decoder.decodeFunctionBody(message);
  sortTopologically(*function.body);
  return function;
}

/// Training graphs pass through unread, so their references could not follow data that moves.
void requireInternalData(const Message& trainingInfo) {
  for (const Tag tag : {training_tag::kInitialization, training_tag::kAlgorithm}) {
    for (const Field& field : trainingInfo.child(tag)) {
      if (field.tag() != graph_tag::kInitializer) continue;
      if (!Message(field).child(tensor_tag::kExternalData).isPresent()) continue;
      throw Error("a training graph has external data; save the model with that data inside");
    }
  }
}

std::unique_ptr<Model> decodeOnce(const Message& message, ExternalFiles& files) {
  auto model = std::make_unique<Model>();
  Message graph;
  std::vector<Message> functions;
  for (const Field& field : message) {
    if (field.tag() == model_tag::kIrVersion) {
      model->irVersion = field.integer();
    } else if (field.tag() == model_tag::kGraph) {
      graph.merge(field);
    } else if (field.tag() == model_tag::kFunction) {
      functions.emplace_back(field);
    } else if (field.tag() == model_tag::kTrainingInfo) {
      requireInternalData(Message(field));
      model->hasTrainingInfo = true;
      model->extras += field.verbatim();
    } else if (field.tag() != model_tag::kOpset) {
      model->extras += field.verbatim();
    }
  }
  if (!graph.isPresent()) throw WireError("the file has no graph: it is truncated or not a model");
  model->opsets = decodeOpsets(message, model_tag::kOpset);
  for (const Message& function : functions) {
    try {
      model->functions.push_back(decodeFunction(function, *model, files));
    } catch (const WireError&) {
      throw;
    } catch (const Error& error) {
      throw Error("in the function " + quote(function.text(function_tag::kName)) + ": " +
                  error.what());
    }
  }
  GraphDecoder(model->graph(), files).decodeGraph(graph);
  sortTopologically(model->graph());
  return model;
}

}  // namespace

std::unique_ptr<Model> decodeModel(const Message& message, const std::filesystem::path& path) {
  ExternalFiles files(path);
  std::unique_ptr<Model> model = decodeOnce(message, files);
  if (files.hasRevokedFile()) {
    model.reset();
    model = decodeOnce(message, files);
  }
  model->sourcePath = path;
  model->externalFiles = files.files();
  return model;
}

}  // namespace onnxopt::io
