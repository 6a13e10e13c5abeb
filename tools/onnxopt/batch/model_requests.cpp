#include "tools/onnxopt/batch/model_requests.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>

#include "tools/onnxopt/batch/models.h"
#include "tools/onnxopt/commands/commands.h"
#include "tools/onnxopt/flags/glob.h"

namespace onnxopt::cli {
namespace {

namespace fs = std::filesystem;
using Tables = std::vector<const ModelTable*>;

void requireMatch(const ModelTable& table, const BatchFiles& files) {
  const auto matches = [&](const fs::path& model) { return matchesGlob(table.glob, model); };
  if (std::ranges::any_of(files.models, matches)) return;
  if (std::ranges::any_of(files.excludedModels, matches)) return;
  throw UsageError(fmt::format("{}: {} matches no model; their paths are like {}", table.origin,
                               quote(table.glob), quote(files.models.front().string())));
}

std::string originAmong(const Tables& tables, const Settings& typed, const std::string& name) {
  std::string origin;
  for (const ModelTable* table : tables) {
    if (table->settings.contains(name)) origin = table->origin + ": ";
  }
  return typed.contains(name) ? "" : origin;
}

/// Finds the options that do nothing for any of the models that they reach.
class IdleOptions {
 public:
  void add(const Tables& tables, const Settings& settings, const Request& request) {
    for (const auto& setting : settingsToCheck(request.typed, settings)) {
      const auto [entry, isNew] = complaints_.try_emplace(
          {originAmong(tables, request.typed, setting.first), setting.first});
      try {
        checkCombinations(*findCommand("batch"), {setting}, settings, request);
        entry->second.reset();
      } catch (const UsageError& error) {
        if (isNew) entry->second = error.what();
      }
    }
  }

  void refuseAny() const {
    for (const auto& [option, complaint] : complaints_) {
      if (complaint) throw UsageError(option.first + *complaint);
    }
  }

 private:
  /// By origin and name. Absent once the option has had an effect.
  std::map<std::pair<std::string, std::string>, std::optional<std::string>> complaints_;
};

}  // namespace

ModelRequests::ModelRequests(const Request& batch, const BatchFiles& files) {
  const Command& command = *findCommand("batch");
  const Config& config = batch.configured;
  for (const ModelTable& table : config.tables) requireMatch(table, files);
  IdleOptions idle;
  const auto add = [&](const fs::path& model) {
    const Tables tables = config.tablesFor(model);
    const auto [entry, isNew] = byTables_.try_emplace(tables);
    Request& request = entry->second;
    if (!isNew) return entry;
    Settings settings = batch.typed;
    settings.merge(config.settingsWith(tables));
    applySettings(command, settings, request);
    request.operands = batch.operands;
    request.typed = batch.typed;
    request.config = batch.config;
    // The output folder of a dry run may be the input folder.
    request.options.save.dryRun |= batch.options.save.dryRun;
    try {
      checkCombinations(command, {}, settings, request);
    } catch (const UsageError& error) {
      throw UsageError(printable(model.string()) + ": " + error.what());
    }
    idle.add(tables, settings, request);
    return entry;
  };
  for (const fs::path& model : files.models) byModel_[model] = add(model);
  // Leaving a model out must not turn its options into mistakes.
  if (!config.tables.empty()) std::ranges::for_each(files.excludedModels, add);
  idle.refuseAny();
}

std::string ModelRequests::originOf(const fs::path& model, const std::string& name) const {
  const auto& [tables, request] = *byModel_.at(model);
  return originAmong(tables, request.typed, name);
}

}  // namespace onnxopt::cli
