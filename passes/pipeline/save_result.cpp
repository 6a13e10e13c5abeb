#include "passes/pipeline/save_result.h"

#include <absl/algorithm/container.h>
#include <absl/strings/ascii.h>
#include <fmt/format.h>

#include <array>

#include "passes/runtime/ort_packed_weights.h"

namespace onnxopt {
namespace {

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
void warnOfMisleadingName(const std::filesystem::path& output, PassReport& report) {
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

}  // namespace

void saveResult(Model& model, const OptimizeOptions& options, Report& report,
                Stopwatch& stopwatch) {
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

}  // namespace onnxopt
