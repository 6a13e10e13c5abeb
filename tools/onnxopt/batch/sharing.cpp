#include "tools/onnxopt/batch/sharing.h"

#include <absl/strings/match.h>
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "ir/io/external_files.h"
#include "ir/io/shared_weights.h"
#include "tools/onnxopt/batch/batch_json.h"
#include "tools/onnxopt/batch/state.h"
#include "tools/onnxopt/commands/failure.h"
#include "tools/onnxopt/output/files.h"
#include "tools/onnxopt/output/table.h"
#include "tools/onnxopt/output/terminal.h"

namespace onnxopt::cli {
namespace {

namespace fs = std::filesystem;

fs::path currentPathOf(const JobResult& result) {
  return result.isStaged ? stagedPathOf(result.model) : result.model;
}

/// `members` are the models of `folder` that share their weights, staged or up to date.
io::SharedWeights shareFolder(const fs::path& to, const fs::path& folder,
                              const std::vector<JobResult*>& members) {
  std::vector<io::SharingModel> models;
  std::vector<ModelState> states;
  for (const JobResult* member : members) {
    models.push_back({to / currentPathOf(*member), to / member->model});
    std::optional<ModelState> state = recordedState(to, currentPathOf(*member));
    if (!state) throw Error("another run changed its state meanwhile; run again");
    states.push_back(std::move(*state));
  }
  io::SharedWeights shared = io::shareWeights(to / folder, models);
  std::map<fs::path, Fingerprint> dataFiles;
  for (size_t i = 0; i < members.size(); ++i) {
    states[i].outputs = {fingerprintOf(to, members[i]->model)};
    members[i]->dataFiles.clear();
    for (const fs::path& name : shared.dataFiles[i]) {
      if (!dataFiles.contains(name)) dataFiles[name] = fingerprintOf(to, folder / name);
      states[i].outputs.push_back(dataFiles[name]);
      members[i]->dataFiles.push_back(dataFiles[name].path);
    }
    writeSmallFile(statePath(to, members[i]->model), toJson(states[i]));
  }
  return shared;
}

void failStaged(const fs::path& from, const std::vector<JobResult*>& members,
                const std::string& cause) {
  for (JobResult* member : members) {
    if (!member->isStaged) continue;
    *member = {.model = member->model,
               .error = printable((from / member->model).string()) + ": " + cause};
    printError(member->error);
  }
}

/// With their data, their states, and what a killed run left of these.
void removeStagedModels(const fs::path& stateFolder) {
  std::error_code ignored;
  for (const fs::path& file : io::listFolder(stateFolder)) {
    if (absl::StrContainsIgnoreCase(file.filename().native(), ".onnx" + std::string(kStagedSuffix)))
      fs::remove(file, ignored);
  }
}

}  // namespace

std::string placeStagedModels(const Request& batch, const ModelRequests& requests,
                              std::vector<JobResult>& results) {
  const fs::path& to = batch.operands[1];
  std::map<fs::path, std::vector<JobResult*>> folders;
  for (JobResult& result : results) {
    const Request& request = requests.of(result.model);
    if (request.options.save.dryRun) continue;
    std::vector<JobResult*>& members = folders[result.model.parent_path()];
    if (request.shareWeights && result.status != JobStatus::Failed &&
        parseReport(result.report).missingData.empty()) {
      members.push_back(&result);
    }
  }
  std::string summary;
  for (const auto& [folder, members] : folders) {
    try {
      if (std::ranges::any_of(members, &JobResult::isStaged)) {
        const io::SharedWeights shared = shareFolder(to, folder, members);
        summary += fmt::format("Weights in {} take {}, and would take {} unshared\n",
                               printable((to / folder).string()), formatBytes(shared.storedBytes),
                               formatBytes(shared.separateBytes));
      }
    } catch (...) {
      failStaged(batch.operands[0], members, currentFailure().message);
    }
    // Otherwise the staged models may be those of another shard.
    if (!members.empty() || batch.shard.count == 1) removeStagedModels(to / kStateFolder / folder);
    io::removeUnusedSharedWeights(to / folder);
  }
  return summary.empty() ? "" : "\n" + summary;
}

}  // namespace onnxopt::cli
