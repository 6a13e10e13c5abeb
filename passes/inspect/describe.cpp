#include "passes/inspect/describe.h"

#include <fmt/format.h>

#include "ir/io/text/printer.h"
#include "ir/ops/flops.h"
#include "ir/shape/input_shapes.h"
#include "ir/support/error.h"
#include "ir/support/suggest.h"
#include "passes/early_exit/ramps.h"
#include "passes/framework/unknown_operators.h"
#include "passes/padding/marker.h"
#include "passes/surgery/expose_shapes.h"
#include "passes/surgery/strip.h"

namespace onnxopt {
namespace {

void describeInterface(const Graph& graph, ModelDescription& description) {
  for (const Value* input : graph.inputs()) {
    const Type& type = input->declared != nullptr ? input->declared->type : input->type;
    const bool hasDefault = input->defaultValue() != nullptr || input->sparse() != nullptr;
    description.inputs.push_back({input->name, typeText(type), hasDefault});
  }
  for (size_t i = 0; i < graph.outputCount(); ++i) {
    const OutputInfo& output = graph.outputInfo(i);
    description.outputs.push_back({output.name, typeText(output.declared.type)});
  }
}

void describeStorage(const Model& model, ModelDescription& description) {
  description.bytes = storedBytes(model);
  forEachTensor(model, [&](std::string_view, const Tensor& tensor) {
    description.parameters += tensor.elementCount();
  });
  std::map<std::string, uint64_t> bytes = externalBytesByFile(model);
  for (const ExternalFile& file : model.externalFiles) {
    description.dataFiles.push_back({file.location, bytes[file.location], file.problem});
  }
}

}  // namespace

std::string typeText(const Type& type) {
  return type.composite != nullptr ? io::printType(*type.composite) : toString(type);
}

ModelDescription describeModel(Model& model) {
  ModelDescription description{.path = model.sourcePath, .irVersion = model.irVersion};
  for (const OpsetImport& opset : model.opsets) {
    description.opsets[opset.domain.empty() ? "ai.onnx" : opset.domain] = opset.version;
  }
  description.operators = countOperators(model);
  description.warnings = unknownOperatorWarnings(model);
  description.functions = model.functions.size();
  describeInterface(model.graph(), description);
  describeStorage(model, description);
  for (const Node* marker : padding::findPaddingMarkers(model)) {
    description.paddingMarkers.push_back(marker->name);
  }

  description.strippableBytes = surgery::stripModel(model);
  assumeEqualNamesAreEqual(model);
  surgery::inlineAndInfer(model);
  description.flops = estimateFlops(model.graph());
  description.exitRamps = early_exit::likelyExitRamps(model);
  return description;
}

TensorDescription describeTensor(const Model& model, const std::string& name) {
  constexpr size_t kBins = 16;
  const Tensor* found = nullptr;
  std::vector<std::string> others;
  forEachTensor(model, [&](std::string_view candidate, const Tensor& tensor) {
    if (candidate != name) {
      others.emplace_back(candidate);
    } else if (found == nullptr) {
      found = &tensor;
    }
  });
  if (found == nullptr) {
    throw UsageError(fmt::format("{}: it stores no tensor {}{}",
                                 printable(model.sourcePath.string()), quote(name),
                                 suggestion(name, others)));
  }
  const Type type{found->dtype(), Dims(found->dims().begin(), found->dims().end())};
  const ExternalReference* reference = found->reference();
  return {.name = name,
          .type = toString(type),
          .elements = static_cast<uint64_t>(found->elementCount()),
          .bytes = found->byteSize(),
          .location = reference != nullptr ? reference->location : "",
          .offset = reference != nullptr ? reference->offset : 0,
          .missing = found->isMissing(),
          .statistics = statisticsOf(*found, kBins)};
}

}  // namespace onnxopt
