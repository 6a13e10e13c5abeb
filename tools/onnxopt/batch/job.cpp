#include "tools/onnxopt/batch/job.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "tools/onnxopt/batch/batch_json.h"
#include "tools/onnxopt/batch/size_names.h"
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
  Job(const Request& request, const fs::path& model)
      : request_(request),
        model_(model),
        from_(request.operands[0]),
        to_(request.operands[1]),
        writes_(!request.options.save.dryRun) {}

  JobResult run() const {
    const bool mayResume = !request_.force && !request_.check;
    if (const auto state = mayResume ? currentState() : std::nullopt) {
      return resultOf(JobStatus::UpToDate, *state);
    }
    return resultOf(JobStatus::Optimized, optimize());
  }

 private:
  /// The recorded state, if nothing has changed since.
  std::optional<ModelState> currentState() const {
    const std::optional<ModelState> recorded = recordedState(to_, model_);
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
    if (writes_ && state != *recorded) writeSmallFile(statePath(to_, model_), toJson(state));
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
      if (writes_ && data.file == nullptr) rejectOlderData(data);
      state.inputs.push_back(fingerprint(from_, dataPathOf(model_, data.location)));
    }
    for (const fs::path& file : filesNamedBy(request_.options)) {
      state.optionFiles.push_back(fingerprint("", file));
    }
    OptimizeOptions options = request_.options;
    options.edits = withoutUnknownSizes(options.edits, *model);
    const Report report = optimizeModel(model, to_ / model_, options);
    state.report = toJson(report);
    state.outputs.push_back(fingerprint(to_, model_));
    if (const fs::path& data = report.saved.dataFile; !data.empty()) {
      state.outputs.push_back(fingerprint(to_, model_.parent_path() / data.filename()));
    }
    if (writes_) writeSmallFile(statePath(to_, model_), toJson(state));
    return state;
  }

  /// The new output would keep the input's offsets, and read the older output's weights at them.
  void rejectOlderData(const ExternalFile& unavailable) const {
    const fs::path data = dataPathOf(model_, unavailable.location);
    if (!holdsWeightsOf(to_, data, model_)) return;
    throw Error(
        fmt::format("{}: data file {} {}, and the older output's weights have its name; restore "
                    "it, or delete {}",
                    printable((from_ / model_).string()), quote(unavailable.location),
                    unavailable.problem, printable((to_ / data).string())));
  }

  /// A dry run keeps no state, so it need not read the weights.
  Fingerprint fingerprint(const fs::path& folder, const fs::path& path) const {
    return writes_ ? fingerprintOf(folder, path) : Fingerprint{path.string()};
  }

  JobResult resultOf(JobStatus status, const ModelState& state) const {
    JobResult result{.model = model_, .status = status, .report = state.report};
    for (const Fingerprint& file : state.inputs) result.inputs.push_back(file.path);
    return result;
  }

  const Request& request_;
  const fs::path& model_;
  const fs::path& from_;
  const fs::path& to_;
  bool writes_;
};

}  // namespace

std::string nameOf(JobStatus status) {
  constexpr std::array kNames = {"optimized", "up-to-date", "failed"};
  return kNames.at(static_cast<size_t>(status));
}

JobResult runJob(const Request& request, const fs::path& model) {
  try {
    return Job(request, model).run();
  } catch (...) {
    return {.model = model, .error = currentFailure().message};
  }
}

}  // namespace onnxopt::cli
