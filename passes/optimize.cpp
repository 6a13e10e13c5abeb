#include "passes/optimize.h"

#include <absl/algorithm/container.h>
#include <absl/strings/ascii.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "ir/clone.h"
#include "ir/io/load.h"
#include "ir/shape/inference.h"
#include "ir/structure.h"
#include "ir/support/stopwatch.h"
#include "passes/attention/attention.h"
#include "passes/lower/lower.h"
#include "passes/narrow/slice_outputs.h"
#include "passes/padding/padding.h"
#include "passes/pipeline/change_opset.h"
#include "passes/pipeline/run_checker.h"
#include "passes/precision/precision.h"
#include "passes/registry.h"
#include "passes/runtime/ort_packed_weights.h"

namespace onnxopt {
namespace {

namespace fs = std::filesystem;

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

/// Points out options that would make the model faster. It needs inferred types.
void noteFasterOptions(const Model& model, PassReport& report) {
  for (std::string& hint : narrow::sliceOutputHints(model)) report.notes.push_back(std::move(hint));
  if (auto hint = attention::opsetHint(model)) report.notes.push_back(std::move(*hint));
}

/// Everything between loading and saving.
void transform(std::unique_ptr<Model>& model, OptimizeOptions options, Report& report) {
  noteMissingData(*model, options.requireData, report);
  std::vector<std::shared_ptr<const IntendedChange>> editChecks;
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
  std::optional<RunChecker> checker;
  if (isChecked) {
    const std::shared_ptr<const Model> start = cloneModel(*model);
    passes.assessor =
        &checker.emplace(unconverted != nullptr ? unconverted : start, start, editChecks, options);
  }
  report.changed = !report.passes.notes.empty();

  runAndRecordPasses(*model, passes, report);
  if (report.passes.passes.empty()) {
    deriveOutputs(*model, options.edits);
  } else {
    noteFasterOptions(*model, report.passes);
  }
  padding::warnOfUnusedOptions(options.passes.padding, report.passes);
  noteWeightsAmongInputs(model->graph(), report.passes);
  for (std::string& note : surgery::applyFinalEdits(*model, options.edits)) {
    report.passes.notes.push_back(std::move(note));
    report.changed = true;
  }
  if (!passes.avoidOps.empty()) lower::requireNoneLeft(passes.avoidOps, *model);
  if (checker) report.verdict = checker->check(*model, report.passes);
  if (!report.verdict) return;
  for (const std::string& line : report.verdict->warnings) report.passes.warnings.push_back(line);
}

void notePackedWeights(const PackedSave& packed, PassReport& report) {
  report.figures["bytes_packed_for_target"] = static_cast<double>(packed.bytes);
  if (packed.weights == 0) {
    report.warnings.emplace_back("--target did nothing, as ONNX Runtime packs none of the weights");
  } else {
    report.notes.push_back(fmt::format("Weights packed for ONNX Runtime: {}, in {} bytes",
                                       packed.weights, fmt::group_digits(packed.bytes)));
  }
}

/// ONNX Runtime, the onnx package and people all choose a reader by the extension.
void warnOfMisleadingName(const fs::path& output, PassReport& report) {
  constexpr auto kOtherFormats = std::to_array<std::string_view>(
      {".ort",    ".json",   ".onnxjson", ".onnxtext", ".txt",  ".textproto",
       ".txtpb",  ".pbtxt",  ".prototxt", ".gz",       ".bz2",  ".xz",
       ".zst",    ".zip",    ".tar",      ".tgz",      ".pt",   ".pth",
       ".tflite", ".engine", ".plan",     ".mlmodel",  ".gguf", ".safetensors"});
  const std::string extension = absl::AsciiStrToLower(output.extension().string());
  if (!absl::c_linear_search(kOtherFormats, extension)) return;
  report.warnings.push_back(
      fmt::format("{} is plain binary ONNX, though {} promises another format; name it .onnx, or "
                  ".onnxtxt for text",
                  quote(output.filename().string()), extension));
}

/// Finishes the report too, and hands it over before the output is in place.
void save(Model& model, const OptimizeOptions& options, Report& report, Stopwatch& stopwatch) {
  if (!options.save.dryRun) warnOfMisleadingName(report.output, report.passes);
  SaveOptions saving = options.save;
  saving.beforeCommit = [&](const SaveResult& saved) {
    report.saved = saved;
    report.written = !options.save.dryRun;
    for (const std::string& location : saved.occupiedLocations) {
      report.passes.warnings.push_back(
          quote(location) +
          " beside the output may be an older output's data; make sure that it is the input's");
    }
    report.operatorsAfter = countOperators(model);
    report.seconds = stopwatch.lap();
    if (options.beforeCommit) options.beforeCommit(report);
  };
  if (options.target == Target::OnnxRuntimeCpu) {
    saveForOnnxRuntime(model, report.output, saving,
                       [&](const PackedSave& packed) { notePackedWeights(packed, report.passes); });
  } else {
    saveModel(model, report.output, saving);
  }
}

}  // namespace

std::string explanationOf(const Verdict& verdict) {
  std::string text = verdict.failure;
  if (const auto& first = verdict.firstDifference) {
    text += fmt::format(
        "; the first value that differs is '{}', from the {} node{}, by up to {:.3g}", first->value,
        first->op, first->node.empty() ? "" : fmt::format(" '{}'", first->node),
        first->largestError);
  }
  if (!verdict.skipPasses.empty()) {
    text +=
        printable(fmt::format("; --skip-passes={} avoids it", fmt::join(verdict.skipPasses, ",")));
  }
  return text;
}

fs::path nearestExistingParent(const fs::path& path) {
  fs::path folder = path.parent_path();
  std::error_code ignored;
  while (folder.has_relative_path() && !fs::exists(folder, ignored)) folder = folder.parent_path();
  return folder.empty() ? "." : folder;
}

Report optimizeModel(std::unique_ptr<Model>& model, const fs::path& output,
                     const OptimizeOptions& options) {
  Stopwatch stopwatch;
  Report report{.input = model->sourcePath, .output = output};
  report.operatorsBefore = countOperators(*model);
  report.bytesBefore = storedBytes(*model);
  // The output's disk has to hold the weights anyway, while the temporary folder may be in memory.
  if (!options.save.dryRun) model->spillFolder = nearestExistingParent(output);

  const std::string prefix = printable(report.input.string()) + ": ";
  try {
    transform(model, options, report);
  } catch (const UsageError& error) {
    throw UsageError(prefix + error.what());
  } catch (const Error& error) {
    throw Error(prefix + error.what());
  }
  if (report.verdict && !report.verdict->passed) {
    report.operatorsAfter = countOperators(*model);
    report.seconds = stopwatch.lap();
    throw NotVerified(
        prefix + "not verified, so no model was written: " + explanationOf(*report.verdict),
        report);
  }
  save(*model, options, report, stopwatch);
  return report;
}

Report optimizeFile(const fs::path& input, const fs::path& output, const OptimizeOptions& options) {
  checkPassNames(options.passes);
  std::unique_ptr<Model> model = loadModel(input);
  return optimizeModel(model, output, options);
}

}  // namespace onnxopt
