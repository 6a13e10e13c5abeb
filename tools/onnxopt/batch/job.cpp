#include "tools/onnxopt/batch/job.h"

#include <algorithm>
#include <array>

#include "tools/onnxopt/batch/batch_json.h"
#include "tools/onnxopt/batch/edit_names.h"
#include "tools/onnxopt/batch/state.h"
#include "tools/onnxopt/commands/failure.h"
#include "tools/onnxopt/commands/loading.h"
#include "tools/onnxopt/flags/request.h"
#include "tools/onnxopt/output/files.h"
#include "tools/onnxopt/output/report_json.h"
#include "tools/onnxopt/version.h"

namespace onnxopt::cli {
namespace {

namespace fs = std::filesystem;

class Job {
 public:
  Job(const Request& request, const fs::path& model, const io::DataReaders& readers)
      : request_(request),
        model_(model),
        readers_(readers),
        from_(request.operands[0]),
        to_(request.operands[1]),
        writes_(!request.options.save.dryRun) {}

  JobResult run() const {
    const bool mayResume = !request_.force && !request_.check;
    if (const auto state = mayResume ? currentState(model_) : std::nullopt) {
      return resultOf(JobStatus::UpToDate, *state);
    }
    // An interrupted batch may have staged it already.
    if (const auto state = mayResume ? currentState(stagedPathOf(model_)) : std::nullopt) {
      return resultOf(JobStatus::Optimized, *state);
    }
    return resultOf(JobStatus::Optimized, optimize());
  }

 private:
  /// The recorded state of `output`, if nothing has changed since.
  std::optional<ModelState> currentState(const fs::path& output) const {
    const std::optional<ModelState> recorded = recordedState(to_, output);
    if (!recorded || recorded->version != version() || recorded->flags != request_.resultFlags ||
        !std::ranges::equal(recorded->optionFiles, filesNamedBy(request_.options), {},
                            [](const Fingerprint& file) { return fs::path(file.path); })) {
      return std::nullopt;
    }
    ModelState state = *recorded;
    if (!stillMatch(from_, state.inputs) || !stillMatch("", state.optionFiles) ||
        !stillMatch(to_, state.outputs)) {
      return std::nullopt;
    }
    if (writes_ && state != *recorded) writeSmallFile(statePath(to_, output), toJson(state));
    return state;
  }

  /// Inputs are hashed before they are used, so one that changes meanwhile is redone next time.
  ModelState optimize() const {
    ModelState state{.version = version(), .flags = request_.resultFlags};
    if (writes_) {
      checkWritable(to_ / model_);
      checkWritable(statePath(to_, model_));
    }
    state.inputs.push_back(fingerprint(from_, model_));
    std::unique_ptr<Model>& model = loadUntilExit(from_ / model_);
    for (const ExternalFile& data : model->externalFiles) {
      state.inputs.push_back(fingerprint(from_, dataPathOf(model_, data.location)));
    }
    for (const fs::path& file : filesNamedBy(request_.options)) {
      state.optionFiles.push_back(fingerprint("", file));
    }
    OptimizeOptions options = request_.options;
    dropUnknownNames(options, *model);
    options.save.dataReaders = &readers_;
    const auto isMissing = [](const ExternalFile& data) { return data.file == nullptr; };
    const bool stages =
        writes_ && request_.shareWeights && std::ranges::none_of(model->externalFiles, isMissing);
    if (stages) options.save.externalData = ExternalData::External;
    const fs::path output = stages ? stagedPathOf(model_) : model_;
    if (writes_) removeOrphanedData();
    Report report = optimizeModel(model, to_ / output, options);
    state.outputs.push_back(fingerprint(to_, output));
    if (const fs::path& data = report.saved.dataFile; !data.empty()) {
      state.outputs.push_back(fingerprint(to_, output.parent_path() / data.filename()));
    }
    report.output = to_ / model_;
    if (stages) report.saved.dataFile.clear();
    state.report = toJson(report);
    if (writes_) writeSmallFile(statePath(to_, output), toJson(state));
    return state;
  }

  /// Once an output is deleted or damaged, only the state still tells that its data file is ours.
  void removeOrphanedData() const {
    const std::optional<ModelState> recorded = recordedState(to_, model_);
    if (!recorded) return;
    for (const Fingerprint& file : recorded->outputs) {
      if (io::isDataNameOf(model_, file.path) && !readers_.isRead(to_ / file.path) &&
          holdsWeightsOf(to_, file.path, model_)) {
        fs::remove(to_ / file.path);
      }
    }
  }

  /// A dry run keeps no state, so it need not read the weights.
  Fingerprint fingerprint(const fs::path& folder, const fs::path& path) const {
    return writes_ ? fingerprintOf(folder, path) : Fingerprint{path.string()};
  }

  JobResult resultOf(JobStatus status, const ModelState& state) const {
    JobResult result{.model = model_, .status = status, .report = state.report};
    for (const Fingerprint& file : state.inputs) result.inputs.push_back(file.path);
    for (const Fingerprint& file : std::span(state.outputs).subspan(1))
      result.dataFiles.push_back(file.path);
    result.isStaged = state.outputs.front().path == stagedPathOf(model_);
    return result;
  }

  const Request& request_;
  const fs::path& model_;
  const io::DataReaders& readers_;
  const fs::path& from_;
  const fs::path& to_;
  bool writes_;
};

}  // namespace

std::string nameOf(JobStatus status) {
  constexpr std::array kNames = {"optimized", "up-to-date", "failed"};
  return kNames.at(static_cast<size_t>(status));
}

JobResult runJob(const Request& request, const fs::path& model, const io::DataReaders& readers) {
  try {
    return Job(request, model, readers).run();
  } catch (...) {
    return {.model = model, .error = currentFailure().message};
  }
}

}  // namespace onnxopt::cli
