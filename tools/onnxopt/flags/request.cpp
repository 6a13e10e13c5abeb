#include "tools/onnxopt/flags/request.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "ir/support/suggest.h"
#include "passes/measure/held_out.h"
#include "passes/measure/sample_set.h"
#include "passes/pipeline/registry.h"
#include "tools/onnxopt/commands/commands.h"
#include "tools/onnxopt/output/files.h"

namespace onnxopt::cli {
namespace {

namespace fs = std::filesystem;

bool isOn(const Flag& flag, const Settings& settings) {
  const auto found = settings.find(flag.name);
  if (found == settings.end() || found->second.empty()) return false;
  return !flag.value.empty() || found->second.front() == "true";
}

std::string missingFlag(const Command& command, const Flag& flag, const Settings& settings) {
  const Flag* needed = findFlag(command, flag.needs.substr(2));
  return needed == nullptr || isOn(*needed, settings) ? "" : flag.needs;
}

std::string missingPass(const Flag& flag, const PassOptions& options) {
  const Pass& pass = *std::ranges::find(allPasses(), flag.needs, &Pass::name);
  if (std::ranges::count(scheduleOf(options), &pass) > 0) return {};
  return fmt::format(
      "the pass {}; use --passes={}", flag.needs,
      pass.stage == Stage::Surgery ? flag.needs + ",default" : "default," + flag.needs);
}

std::string missingRun(const Command& command, const Request& request) {
  if (findFlag(command, "passes") == nullptr || request.options.verify ||
      std::ranges::any_of(scheduleOf(request.options.passes), &Pass::readsSamples)) {
    return {};
  }
  std::vector<std::string_view> readers;
  for (const Pass& pass : allPasses()) {
    if (pass.readsSamples) readers.push_back(pass.name);
  }
  return fmt::format("--verify, or one of the passes {}", fmt::join(readers, ", "));
}

/// A mistyped command looks like the main command's input.
void checkForMistypedCommand(const std::string& word) {
  std::error_code ignored;
  if (word.find_first_of("./") != std::string::npos || fs::exists(word, ignored)) return;
  std::vector<std::string> names;
  for (const Command& command : commands()) {
    if (!command.name.empty()) names.push_back(command.name);
  }
  if (std::ranges::count(names, word) > 0) throw UsageError("put " + word + " before its options");
  if (const std::string hint = suggestion(word, names); !hint.empty()) {
    throw UsageError("there is no file or command " + quote(word) + hint);
  }
}

void takeOperands(const Command& command, const std::vector<std::string>& words, Request& request) {
  if (command.name.empty() && !words.empty()) checkForMistypedCommand(words.front());
  if (std::ranges::count(words, "") > 0) throw UsageError("a path is empty");
  request.operands.assign(words.begin(), words.end());
  if (request.options.save.dryRun && words.size() == 1)
    request.operands.emplace_back(words.front());
  const bool takesAnyMore = command.operands.back().starts_with('[');
  if (takesAnyMore ? request.operands.size() + 1 >= command.operands.size()
                   : request.operands.size() == command.operands.size()) {
    return;
  }
  const bool manyModels = command.name.empty() && words.size() > 2;
  throw UsageError(fmt::format(
      "expected {}, but got {} path{}; {}", fmt::join(command.operands, " and "), words.size(),
      words.size() == 1 ? "" : "s",
      manyModels ? "for many models use 'onnxopt batch IN_DIR OUT_DIR'" : "see --help"));
}

}  // namespace

void applyFlag(const Flag& flag, const std::string& value, Request& request) {
  if (value.empty()) throw UsageError(fmt::format("--{}: a value is empty", flag.name));
  try {
    flag.apply(request, value);
  } catch (const UsageError& error) {
    throw UsageError(fmt::format("--{} {}: {}", flag.name, quote(value), error.what()));
  }
}

void applySettings(const Command& command, const Settings& settings, Request& request) {
  // The flag appends to this list, so the default has to make room.
  if (settings.contains("passes")) request.options.passes.passes.clear();
  for (const FlagGroup& group : command.groups) {
    for (const Flag& flag : group.flags) {
      if (flag.apply == nullptr || !isOn(flag, settings)) continue;
      for (const std::string& value : settings.at(flag.name)) {
        applyFlag(flag, value, request);
        if (group.affectsResult) request.resultFlags.push_back("--" + flag.name + "=" + value);
      }
    }
  }
  if (std::vector<fs::path>& files = request.options.passes.sampleFiles; request.holdOut != 0)
    files = measure::splitSamples(files, request.holdOut).used;
  // The one switch that is more than absent when it is false.
  if (settings.contains("verify") && !request.options.verify) {
    request.options.passes.measure.enabled = false;
    request.resultFlags.emplace_back("--verify=false");
  }
}

Settings settingsToCheck(const Settings& typed, const Settings& settings) {
  // Switching off what the file switches on may leave its other keys idle, which is no mistake.
  const bool overrides =
      typed.contains("verify") || typed.contains("passes") || typed.contains("skip-passes");
  return overrides ? typed : settings;
}

std::string whyIdle(const Command& command, const Flag& flag, const Settings& settings,
                    const Request& request) {
  if (flag.needs.empty()) return {};
  const std::string missing = flag.needs.starts_with("--") ? missingFlag(command, flag, settings)
                              : flag.needs == kNeedsRuns
                                  ? missingRun(command, request)
                                  : missingPass(flag, request.options.passes);
  return missing.empty() ? "" : fmt::format("--{} does nothing without {}", flag.name, missing);
}

void checkCombinations(const Command& command, const Settings& checked, const Settings& settings,
                       const Request& request) {
  if (findFlag(command, "passes") != nullptr) checkPassNames(request.options.passes);
  for (const FlagGroup& group : command.groups) {
    for (const Flag& flag : group.flags) {
      if (!isOn(flag, checked)) continue;
      if (const std::string why = whyIdle(command, flag, settings, request); !why.empty())
        throw UsageError(why);
    }
  }
  if (request.quiet && request.verbose) throw UsageError("give --quiet or --verbose, not both");
  if (request.options.save.dryRun && !request.depfile.empty()) {
    throw UsageError("--depfile describes an output, which --dry-run and --check do not write");
  }
  if (request.shareWeights && (request.options.target != Target::Any ||
                               request.options.save.externalData == ExternalData::Inline)) {
    throw UsageError("--share-weights goes with neither --target nor --external-data=inline");
  }
  const VerifyOptions& comparison = request.options.comparison;
  if (comparison.maxRelativeError && (comparison.rtol || comparison.atol))
    throw UsageError("give --max-error, or --rtol and --atol, not both");
  if (!request.options.passes.precision.metric.empty() && !settings.contains("max-drop"))
    throw UsageError("--metric needs --max-drop, which says how far the score may fall");
}

Request makeRequest(const Command& command, const Arguments& arguments) {
  Request request;
  const Settings& typed = request.typed = arguments.settings;
  if (const auto config = typed.find("config"); config != typed.end()) {
    request.config = config->second.front();
    // One file serves single runs and batches, whose flags include all the others.
    request.configured = readConfig(request.config, *findCommand("batch"));
  }
  const Config& config = request.configured;
  const bool isBatch = command.name == "batch";
  Settings& settings = request.settings = typed;
  settings.merge(isBatch || arguments.operands.empty()
                     ? Settings(config.settings)
                     : config.settingsWith(config.tablesFor(arguments.operands.front())));
  applySettings(command, settings, request);
  // With tables, an option may be meant for other models. A batch checks that once it knows them.
  const Settings checked = config.tables.empty() ? settingsToCheck(typed, settings)
                           : isBatch             ? Settings()
                                                 : typed;
  checkCombinations(command, checked, settings, request);
  takeOperands(command, arguments.operands, request);
  return request;
}

std::vector<fs::path> filesNamedBy(const OptimizeOptions& options) {
  std::vector<fs::path> files = options.passes.ruleFiles;
  for (const fs::path& path : options.passes.sampleFiles) {
    for (const fs::path& sample : measure::sampleFilesAt(path)) {
      std::error_code notAFolder;
      for (const auto& entry : fs::directory_iterator(sample, notAFolder)) {
        if (entry.is_regular_file()) files.push_back(entry.path());
      }
      if (notAFolder) files.push_back(sample);
    }
  }
  for (const auto& [name, value] : options.edits.inputValues) {
    if (const auto* file = std::get_if<fs::path>(&value)) files.push_back(*file);
  }
  std::ranges::sort(files);
  return files;
}

std::vector<fs::path> withOptionFiles(std::vector<fs::path> files, const Request& request) {
  for (const fs::path& file : filesNamedBy(request.options)) files.push_back(file);
  if (!request.config.empty()) files.push_back(request.config);
  return files;
}

std::vector<fs::path> sideFiles(const Request& request) {
  std::vector<fs::path> files = request.reports;
  if (!request.depfile.empty()) files.push_back(request.depfile);
  if (!request.savedConfig.empty()) files.push_back(request.savedConfig);
  return files;
}

void checkSideFiles(const Request& request, std::vector<fs::path> inputs) {
  const fs::path& output = request.operands[1];
  inputs.insert(inputs.end(), {output, output.string() + ".data", output.string() + ".1.data"});
  checkTargets(sideFiles(request), inputs);
}

}  // namespace onnxopt::cli
