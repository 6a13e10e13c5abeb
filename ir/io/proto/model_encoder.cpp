#include "ir/io/proto/model_encoder.h"

#include <fmt/format.h>

#include "ir/io/proto/annotations.h"
#include "ir/io/proto/name_references.h"
#include "ir/io/proto/value_names.h"
#include "ir/io/thresholds.h"
#include "ir/structure.h"

namespace onnxopt::io {
namespace {

/// The innermost graph that encloses all readers of `constant`.
const Graph& homeOf(const Value& constant, const Model& model) {
  const Graph* home = nullptr;
  if (model.irVersion < 4 || constant.staysInMainGraph()) return model.graph();
  for (const Use& use : constant.uses()) {
    const Graph& reader = use.user().graph();
    if (home == nullptr) home = &reader;
    while (home != nullptr && !home->encloses(reader)) home = home->parent();
    if (home == nullptr || home == &model.graph()) break;
  }
  return home != nullptr ? *home : model.graph();
}

std::string_view extrasOf(const Value& value) {
  return value.declared != nullptr ? value.declared->extras : std::string_view();
}

class ModelEncoder {
 public:
  ModelEncoder(const Model& model, WireWriter& out, PlaceTensor place)
      : model_(model),
        out_(out),
        tensors_(out, std::move(place)),
        annotations_(model, out),
        constantsByGraph_(model.graphIdLimit()),
        nameTable_(model.valueIdLimit()) {
    for (Value* constant : model.constants()) {
      constantsByGraph_[homeOf(*constant, model).id()].push_back(constant);
    }
  }

  void encode() {
    if (model_.irVersion != 0) out_.integer(model_tag::kIrVersion, model_.irVersion);
    out_.verbatim(model_.extras);
    encodeGraph(model_tag::kGraph, model_.graph(), nullptr);
    encodeOpsets(model_tag::kOpset, model_.opsets);
    for (const Function& function : model_.functions) {
      out_.message(model_tag::kFunction, [&] { encodeFunction(function); });
    }
  }

 private:
  void encodeOpsets(Tag tag, std::span<const OpsetImport> opsets) {
    for (const OpsetImport& opset : opsets) {
      out_.message(tag, [&] {
        out_.text(opset_tag::kDomain, opset.domain);
        out_.integer(opset_tag::kVersion, opset.version);
        out_.verbatim(opset.extras);
      });
    }
  }

  void encodeFunction(const Function& function) {
    using namespace function_tag;
    const Graph& body = *function.body;
    const ValueNames names(body, {}, nameTable_, nullptr);
    out_.text(kName, function.name->type);
    for (const Value* input : body.inputs()) out_.text(kInput, names.of(input));
    for (size_t i = 0; i < body.outputCount(); ++i) out_.text(kOutput, names.ofOutput(i));
    for (const std::string& name : function.attributeNames) out_.text(kAttributeName, name);
    encodeNodes(kNode, body, names);
    encodeOpsets(kOpset, function.opsets);
    out_.text(kDomain, function.name->domain);
    for (const Attribute& attribute : function.attributeDefaults) {
      encodeAttribute(kAttributeDefault, attribute, TensorRole::Other, names);
    }
    for (const Value* input : body.inputs()) {
      if (input->declared != nullptr) encodeInput(kValueInfo, *input, names);
    }
    encodeResultTypes(kValueInfo, body, names, /*withOutputs=*/true);
    out_.textUnlessEmpty(kOverload, function.name->overload);
    out_.verbatim(function.extras);
  }

  void encodeGraph(Tag tag, const Graph& graph, const ValueNames* outer) {
    using namespace graph_tag;
    const std::span<Value* const> constants = constantsByGraph_[graph.id()];
    const ValueNames names(graph, constants, nameTable_, outer);
    out_.message(tag, [&] {
      encodeNodes(kNode, graph, names);
      out_.text(kName, graph.name.empty() ? "graph" : std::string_view(graph.name));
      for (const Value* input : graph.inputs()) {
        encodeInitializer(*input, input->defaultValue(), names);
      }
      for (const Value* constant : constants) {
        encodeInitializer(*constant, constant->constant(), names);
      }
      for (const Value* input : graph.inputs()) encodeInput(kInput, *input, names);
      for (const Value* constant : constants) encodeConstantType(*constant, names);
      for (size_t i = 0; i < graph.outputCount(); ++i) {
        encodeDeclared(kOutput, names.ofOutput(i), graph.outputInfo(i).declared, *graph.output(i));
      }
      encodeResultTypes(kValueInfo, graph, names, /*withOutputs=*/false);
      out_.verbatim(withoutDanglingAnnotations(
          graph.extras, [&](std::string_view name) { return names.isVisible(name); }));
    });
  }

  void encodeSubgraph(Tag tag, const Graph& graph, const ValueNames& outer) {
    if (++depth_ > kDeepestSubgraph) {
      throw Error(
          fmt::format("subgraphs would be nested more than {} deep, which protobuf cannot "
                      "read; try --skip-passes=inline-functions",
                      kDeepestSubgraph));
    }
    encodeGraph(tag, graph, &outer);
    --depth_;
  }

  void encodeInitializer(const Value& value, const TensorPtr& dense, const ValueNames& names) {
    if (dense != nullptr) {
      tensors_.encode(graph_tag::kInitializer, dense, TensorRole::Weight, names.of(&value));
    } else if (value.sparse() != nullptr) {
      tensors_.encode(graph_tag::kSparseInitializer, *value.sparse(), names.of(&value));
    }
  }

  void encodeInput(Tag tag, const Value& input, const ValueNames& names) {
    if (input.declared == nullptr) return encodeDeclared(tag, names.of(&input), {}, input);
    encodeDeclared(tag, names.of(&input), *input.declared, input);
  }

  /// The main graph's inputs and outputs need a type, so there `value` fills in for a missing one.
  void encodeDeclared(Tag tag, std::string_view name, const Annotation& declared,
                      const Value& value) {
    const bool isBare = depth_ == 0 && !declared.type.isKnown() && declared.typeProto.empty();
    annotations_.encode(tag, name, isBare ? value.type : declared.type, declared.typeProto,
                        declared.extras);
  }

  void encodeConstantType(const Value& constant, const ValueNames& names) {
    const bool isListed = model_.irVersion < 4 && constant.constant() != nullptr;
    if (!isListed && (extrasOf(constant).empty() || constant.isGraphOutput())) return;
    annotations_.encode(isListed ? graph_tag::kInput : graph_tag::kValueInfo, names.of(&constant),
                        constant.type, {}, extrasOf(constant));
  }

  void encodeResultTypes(Tag tag, const Graph& graph, const ValueNames& names, bool withOutputs) {
    const bool savesAll = model_.savedShapes != ShapeDetail::Nothing;
    for (const Node& node : graph.nodes()) {
      // Other tools cannot infer a custom operator either, so they get all that its author
      // declared.
      const bool isCustom = node.opName().op == Op::Opaque;
      for (const Value* result : node.outputs()) {
        if (result == nullptr || (result->isGraphOutput() && !withOutputs)) continue;
        if (!savesAll && !annotations_.needsStandIns(*result)) continue;
        if (!result->type.isKnown() && extrasOf(*result).empty()) continue;
        if (isCustom && result->declared != nullptr && result->declared->type.isKnown()) {
          encodeDeclared(tag, names.of(result), *result->declared, *result);
        } else {
          annotations_.encodeDerived(tag, names.of(result), *result, extrasOf(*result));
        }
      }
    }
  }

  void encodeNodes(Tag tag, const Graph& graph, const ValueNames& names) {
    const auto renamed = renameDuplicateNodes(graph);
    auto next = renamed.begin();
    for (const Node& node : graph.nodes()) {
      const bool isRenamed = next != renamed.end() && next->first == &node;
      const std::string& name = isRenamed ? (next++)->second : node.name;
      out_.message(tag, [&] { encodeNode(node, name, names); });
    }
  }

  void encodeNode(const Node& node, std::string_view name, const ValueNames& names) {
    using namespace node_tag;
    for (const Use& use : node.operands()) {
      if (use.value() != nullptr && names.of(use.value()).empty()) {
        throw std::logic_error(describe(node) + " reads a value that is out of its scope");
      }
      out_.text(kInput, names.of(use.value()));
    }
    for (const Value* result : node.outputs()) out_.text(kOutput, names.of(result));
    out_.textUnlessEmpty(kName, name);
    out_.text(kOpType, node.opName().type);
    const TensorRole role = node.is(Op::Constant) ? TensorRole::Weight : TensorRole::Other;
    for (const Attribute& attribute : node.attributes()) {
      encodeAttribute(kAttribute, attribute, role, names);
    }
    out_.textUnlessEmpty(kDomain, node.opName().domain);
    out_.textUnlessEmpty(kOverload, node.opName().overload);
    if (!isSharded(node)) return out_.verbatim(node.extras);
    std::vector<std::string_view> own;
    for (const Use& use : node.operands()) own.push_back(names.of(use.value()));
    for (const Value* result : node.outputs()) own.push_back(names.of(result));
    out_.verbatim(withoutDanglingShards(node.extras, own));
  }

  void encodeAttribute(Tag tag, const Attribute& attribute, TensorRole role,
                       const ValueNames& names) {
    out_.message(tag, [&] {
      out_.text(attribute_tag::kName, attribute.name);
      const AttributeKind kind = encodeValue(attribute.value, role, names);
      if (kind != AttributeKind::Undefined) {
        out_.integer(attribute_tag::kType, static_cast<int64_t>(kind));
      }
      out_.verbatim(attribute.extras);
    });
  }

  AttributeKind encodeValue(const AttributeValue& value, TensorRole role, const ValueNames& names) {
    using namespace attribute_tag;
    using Kind = AttributeKind;
    Kind kind = Kind::Undefined;
    // Each call handles a value of one type, and a list of that type.
    const auto handle = [&]<typename T>(Tag oneTag, Kind oneKind, Tag listTag, Kind listKind,
                                        std::type_identity<T>, auto write) {
      if (const auto* one = std::get_if<T>(&value)) {
        kind = oneKind;
        write(oneTag, *one);
      } else if (const auto* list = std::get_if<std::vector<T>>(&value)) {
        kind = listKind;
        for (const T& each : *list) write(listTag, each);
      }
    };
    handle(kInt, Kind::Int, kInts, Kind::Ints, std::type_identity<int64_t>(),
           [&](Tag tag, int64_t each) { out_.integer(tag, each); });
    handle(kFloat, Kind::Float, kFloats, Kind::Floats, std::type_identity<float>(),
           [&](Tag tag, float each) { out_.real(tag, each); });
    handle(kString, Kind::String, kStrings, Kind::Strings, std::type_identity<std::string>(),
           [&](Tag tag, const std::string& each) { out_.text(tag, each); });
    handle(kTensor, Kind::Tensor, kTensors, Kind::Tensors, std::type_identity<TensorPtr>(),
           [&](Tag tag, const TensorPtr& each) { tensors_.encode(tag, each, role); });
    handle(kGraph, Kind::Graph, kGraphs, Kind::Graphs, std::type_identity<Graph*>(),
           [&](Tag tag, const Graph* each) { encodeSubgraph(tag, *each, names); });
    if (const auto* sparse = std::get_if<SparseTensorPtr>(&value)) {
      kind = Kind::SparseTensor;
      tensors_.encode(kSparseTensor, **sparse);
    } else if (const auto* reference = std::get_if<AttributeReference>(&value)) {
      kind = static_cast<Kind>(reference->type);
      out_.text(kReference, reference->name);
    }
    return kind;
  }

  const Model& model_;
  WireWriter& out_;
  TensorEncoder tensors_;
  AnnotationEncoder annotations_;
  std::vector<std::vector<Value*>> constantsByGraph_;
  std::vector<std::string_view> nameTable_;
  int depth_ = 0;
};

}  // namespace

WireWriter encodeModel(Model& model, PlaceTensor place) {
  separateOutputs(model.graph());
  for (const Function& function : model.functions) separateOutputs(*function.body);
  WireWriter out;
  ModelEncoder(model, out, std::move(place)).encode();
  return out;
}

ExternalEntries placeInside(const TensorPtr& tensor, TensorRole /*role*/) {
  if (!tensor->isMissing() || tensor->reference() == nullptr) return {};
  return tensor->reference()->entries;
}

}  // namespace onnxopt::io
