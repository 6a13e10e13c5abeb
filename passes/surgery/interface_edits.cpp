#include "passes/surgery/interface_edits.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/model.h"
#include "ir/support/error.h"
#include "passes/surgery/cuts.h"
#include "passes/surgery/fixed_inputs.h"
#include "passes/surgery/free_dimensions.h"
#include "passes/surgery/names.h"
#include "passes/surgery/ports.h"
#include "passes/surgery/strip.h"

namespace onnxopt::surgery {
namespace {

void pinNodes(Model& model, const std::vector<std::string>& names) {
  ByName<std::vector<Node*>> byName;
  ByName<std::vector<Node*>> byOutput;
  const auto index = [&](Node& node) {
    byName[node.name].push_back(&node);
    for (const Value* output : node.outputs()) {
      if (output != nullptr) byOutput[output->name].push_back(&node);
    }
  };
  forEachNode(model.graph(), index);
  for (const Function& function : model.functions) forEachNode(*function.body, index);
  byName.merge(byOutput);
  for (const std::string& name : names) {
    for (Node* node : lookUp(byName, name, "--keep-nodes", "node")) node->pin();
  }
}

/// A default that no longer fits its input would make the model invalid.
void checkDefaults(const Graph& graph) {
  for (const Value* input : graph.inputs()) {
    if (input->defaultValue() == nullptr || input->shape() == nullptr) continue;
    const auto fits = [](const Dim& dim, int64_t size) { return !dim.isConstant() || dim == size; };
    if (std::ranges::equal(*input->shape(), input->defaultValue()->dims(), fits)) continue;
    throw UsageError(
        fmt::format("the default of input {} does not fit {}; replace it with --set-input",
                    quote(input->name), printable(toString(input->type))));
  }
}

void requireNoTraining(const Model& model) {
  if (!model.hasTrainingInfo) return;
  throw UsageError("its training graphs refer to its inputs and outputs, so those must stay");
}

/// Takes the shapes of the inputs that are yet to be cut out of `edits`.
InterfaceEdits extractCutShapes(InterfaceEdits& edits) {
  InterfaceEdits later;
  for (const std::string& name : edits.cutInputs)
    later.inputShapes.insert(edits.inputShapes.extract(name));
  return later;
}

}  // namespace

std::vector<std::string> applyInterfaceEdits(
    Model& model, const InterfaceEdits& edits,
    std::vector<std::shared_ptr<const IntendedChange>>& checks) {
  if (!edits.keepNodes.empty()) pinNodes(model, edits.keepNodes);
  const bool fixesShapes = !edits.dimensions.empty() || !edits.inputShapes.empty();
  const bool cuts = !edits.keepOutputs.empty() || !edits.cutInputs.empty();
  const bool editsGraph = cuts || !edits.inputValues.empty() || edits.freezeInitializers ||
                          !edits.freeDimensions.empty();
  if (!fixesShapes && !editsGraph) return {};
  if (editsGraph) requireNoTraining(model);

  std::vector<std::string> notes;
  InterfaceEdits beforeCut = edits;
  const InterfaceEdits afterCut = extractCutShapes(beforeCut);
  fixInputs(model, beforeCut, notes);
  if (cuts) cutModel(model, edits.cutInputs, edits.keepOutputs, notes);
  fixInputs(model, afterCut, notes);
  if (fixesShapes || !edits.inputValues.empty()) checkDefaults(model.graph());
  if (auto check = freeDimensions(model, edits.freeDimensions, notes))
    checks.push_back(std::move(check));
  return notes;
}

std::vector<std::string> applyFinalEdits(Model& model, const InterfaceEdits& edits) {
  std::vector<std::string> notes;
  if (!edits.inputTypes.empty() || !edits.outputTypes.empty() || !edits.newNames.empty()) {
    requireNoTraining(model);
    retypePorts(model, edits.inputTypes, edits.outputTypes, notes);
    renamePorts(model.graph(), edits.newNames, notes);
  }
  if (const uint64_t bytes = edits.strip ? stripModel(model) : 0; bytes > 0) {
    notes.push_back(
        fmt::format("Stripped {} bytes of doc strings and metadata", fmt::group_digits(bytes)));
  }
  return notes;
}

}  // namespace onnxopt::surgery
