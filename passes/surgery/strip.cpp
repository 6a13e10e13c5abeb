#include "passes/surgery/strip.h"

#include "ir/io/proto/wire_reader.h"

namespace onnxopt::surgery {
namespace {

/// The numbers of the fields to remove from one kind of message in onnx.proto. No field has 0.
struct Remarks {
  uint32_t docString;
  uint32_t metadata = 0;
};
constexpr Remarks kOfModel{6};
constexpr Remarks kOfGraph{10};
constexpr Remarks kOfFunction{8, 14};
constexpr Remarks kOfNode{6, 9};
constexpr Remarks kOfAttribute{13};
constexpr Remarks kOfValue{3, 4};
constexpr Remarks kOfTensor{12, 16};

class Stripper {
 public:
  uint64_t run(Model& model) {
    strip(model.extras, kOfModel);
    stripGraphs(model.graph());
    for (Function& function : model.functions) {
      strip(function.extras, kOfFunction);
      strip(function.attributeDefaults);
      stripGraphs(*function.body);
    }
    for (Value* constant : model.constants()) stripConstant(model, *constant);
    return removed_;
  }

 private:
  /// Like the others, it returns whether there was anything to remove.
  bool strip(std::string& extras, Remarks remarks) {
    if (extras.empty()) return false;
    std::string kept;
    for (const io::Field& field : io::Message(extras)) {
      const uint32_t number = io::numberOf(field.tag());
      if (number != remarks.docString && number != remarks.metadata) kept += field.verbatim();
    }
    const size_t removed = extras.size() - kept.size();
    removed_ += removed;
    extras = std::move(kept);
    return removed > 0;
  }

  bool strip(TensorPtr& tensor) {
    std::string extras = tensor != nullptr ? tensor->extras() : "";
    if (!strip(extras, kOfTensor)) return false;
    const ExternalReference* reference = tensor->reference();
    tensor = std::make_shared<const Tensor>(
        tensor->dtype(), tensor->dims(), tensor->storage(),
        reference != nullptr ? std::make_shared<const ExternalReference>(*reference) : nullptr,
        std::move(extras));
    return true;
  }

  bool strip(Attributes& attributes) {
    const uint64_t before = removed_;
    for (Attribute& attribute : attributes) {
      strip(attribute.extras, kOfAttribute);
      if (auto* one = std::get_if<TensorPtr>(&attribute.value)) strip(*one);
      if (auto* many = std::get_if<std::vector<TensorPtr>>(&attribute.value)) {
        for (TensorPtr& tensor : *many) strip(tensor);
      }
    }
    return removed_ > before;
  }

  void stripValue(Value* value) {
    if (value != nullptr && value->declared != nullptr) strip(value->declared->extras, kOfValue);
  }

  void stripConstant(Model& model, Value& constant) {
    stripValue(&constant);
    TensorPtr tensor = constant.constant();
    if (!strip(tensor)) return;
    Value& bare = *model.addConstant(std::move(tensor), constant.name);
    bare.declared = std::move(constant.declared);
    if (constant.staysInMainGraph()) bare.keepInMainGraph();
    constant.replaceAllUsesWith(&bare);
    model.eraseConstant(constant);
  }

  void stripGraphs(Graph& outermost) {
    forEachGraph(outermost, [&](Graph& graph) {
      strip(graph.extras, kOfGraph);
      for (Value* input : graph.inputs()) {
        stripValue(input);
        if (TensorPtr tensor = input->defaultValue(); strip(tensor)) input->setDefaultValue(tensor);
      }
      for (size_t i = 0; i < graph.outputCount(); ++i)
        strip(graph.outputInfo(i).declared.extras, kOfValue);
      for (Node& node : graph.nodes()) {
        strip(node.extras, kOfNode);
        for (Value* result : node.outputs()) stripValue(result);
        if (Attributes attributes = node.attributes(); strip(attributes))
          node.setAttributes(std::move(attributes));
      }
    });
  }

  uint64_t removed_ = 0;
};

}  // namespace

uint64_t stripModel(Model& model) { return Stripper().run(model); }

}  // namespace onnxopt::surgery
