#include "passes/pipeline/transform.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/clone.h"
#include "ir/shape/inference.h"
#include "ir/structure.h"
#include "passes/lower/lower.h"
#include "passes/padding/padding.h"
#include "passes/pipeline/change_opset.h"
#include "passes/pipeline/registry.h"
#include "passes/precision/precision.h"

namespace onnxopt {
namespace {

void noteMissingData(const Model& model, bool required, Report& report) {
  for (const ExternalFile& external : model.externalFiles) {
    if (external.file != nullptr) continue;
    const std::string problem =
        fmt::format("data file {} {}", quote(external.location), external.problem);
    if (required) throw Error(problem + "; put it beside the model, or leave out --require-data");
    report.missingData.push_back(external.location);
    report.passes.warnings.push_back(
        problem + "; its tensors stay as references, so put the file beside the output");
  }
}

void runAndRecordPasses(Model& model, const PassOptions& options, Report& report) {
  const PassReport earlier = std::exchange(report.passes, runPasses(model, options));
  PassReport& passes = report.passes;
  prependReport(earlier, passes);
  report.changed |=
      std::ranges::any_of(passes.passes, [](const PassRecord& pass) { return pass.changes > 0; });
  for (const char* figure : {"bytes_packed", "bytes_released"}) passes.figures.emplace(figure, 0);
}

/// Passes end by deriving the outputs' shapes. Fixed inputs must show there even if none ran.
void deriveOutputs(Model& model, const surgery::InterfaceEdits& edits) {
  if (edits.dimensions.empty() && edits.inputShapes.empty() && edits.inputValues.empty()) return;
  if (!model.hasTrainingInfo) liftConstantNodes(model.graph());
  inferTypes(model);
  refineDeclaredOutputs(model);
}

void noteWeightsAmongInputs(const Graph& graph, PassReport& report) {
  const auto count = std::ranges::count_if(graph.inputs(), [](const Value* input) {
    constexpr uint64_t kSmallestWeight = 1024;
    return input->defaultValue() != nullptr && input->defaultValue()->byteSize() > kSmallestWeight;
  });
  if (count == 0) return;
  report.notes.push_back(
      fmt::format("Weights that are also graph inputs: {}. Neither onnxopt nor ONNX Runtime can "
                  "fold or prepack them without --freeze-initializers",
                  count));
}

}  // namespace

std::unique_ptr<RunChecker> transform(std::unique_ptr<Model>& model, OptimizeOptions options,
                                      Report& report) {
  noteMissingData(*model, options.requireData, report);
  IntendedChanges editChecks;
  report.passes.notes = surgery::applyInterfaceEdits(*model, options.edits, editChecks);
  const bool isChecked = options.verify || precision::isMeasured(options.passes);
  const std::shared_ptr<const Model> unconverted =
      options.opset && isChecked ? cloneModel(*model) : nullptr;
  if (options.opset) {
    PassReport converted = changeOpset(model, *options.opset, options.passes);
    prependReport(report.passes, converted);
    report.passes = std::move(converted);
  }
  PassOptions passes = options.passes;
  std::unique_ptr<RunChecker> checker;
  if (isChecked) {
    const std::shared_ptr<const Model> start = cloneModel(*model);
    checker = std::make_unique<RunChecker>(unconverted != nullptr ? unconverted : start, start,
                                           editChecks, options);
    passes.assessor = checker.get();
  }
  report.changed = !report.passes.notes.empty();

  runAndRecordPasses(*model, passes, report);
  if (report.passes.passes.empty()) deriveOutputs(*model, options.edits);
  padding::warnOfUnusedOptions(options.passes.padding, report.passes);
  noteWeightsAmongInputs(model->graph(), report.passes);
  for (std::string& note : surgery::applyFinalEdits(*model, options.edits)) {
    report.passes.notes.push_back(std::move(note));
    report.changed = true;
  }
  if (!passes.avoidOps.empty()) lower::requireNoneLeft(passes.avoidOps, *model);
  return checker;
}

}  // namespace onnxopt
