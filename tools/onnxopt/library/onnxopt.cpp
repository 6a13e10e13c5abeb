#include "tools/onnxopt/library/onnxopt.h"

#include <fmt/format.h>

#include "tools/onnxopt/commands/commands.h"
#include "tools/onnxopt/flags/request.h"
#include "tools/onnxopt/flags/result_flags.h"
#include "tools/onnxopt/output/report_json.h"

namespace onnxopt {
namespace {

/// The main command, less the flags about what it prints and which other files it writes.
cli::Command libraryCommand() {
  cli::Command command = cli::commands().front();
  cli::FlagGroup running{.title = {}, .flags = {}, .affectsResult = false};
  for (const char* name : {"config", "dry-run", "threads"}) {
    running.flags.push_back(*cli::findFlag(command, name));
  }
  command.groups = cli::resultFlags();
  command.groups.push_back(std::move(running));
  return command;
}

/// The fields that are not at their defaults, as if they had been typed.
cli::Settings fieldsAsFlags(const OptimizeSettings& settings) {
  cli::Settings flags;
  if (settings.passes != OptimizeSettings().passes) flags["passes"] = settings.passes;
  if (!settings.skipPasses.empty()) flags["skip-passes"] = settings.skipPasses;
  if (!settings.keepOutputs.empty()) flags["keep-outputs"] = settings.keepOutputs;
  if (!settings.keepNodes.empty()) flags["keep-nodes"] = settings.keepNodes;
  for (const auto& [name, size] : settings.setDim) {
    flags["set-dim"].push_back(fmt::format("{}={}", name, size));
  }
  if (settings.freezeInitializers) flags["freeze-initializers"] = {"true"};
  if (settings.requireData) flags["require-data"] = {"true"};
  if (settings.verify) flags["verify"] = {"true"};
  if (settings.threads != 0) flags["threads"] = {fmt::to_string(settings.threads)};
  return flags;
}

}  // namespace

OptimizeSummary optimize(const std::filesystem::path& input, const std::filesystem::path& output,
                         const OptimizeSettings& settings) {
  const cli::Command command = libraryCommand();
  cli::Arguments arguments = cli::parseArguments(command, settings.flags);
  if (!arguments.operands.empty()) {
    throw UsageError(quote(arguments.operands.front()) + " is neither a flag nor a flag's value");
  }
  arguments.operands = {input, output};
  arguments.settings.merge(fieldsAsFlags(settings));
  OptimizeOptions options = cli::makeRequest(command, arguments).options;
  // Unlike the flag, the field is no error in a run that reads no samples.
  if (!settings.inputs.empty() && !arguments.settings.contains("inputs")) {
    options.passes.sampleFiles = settings.inputs;
  }
  const Report report = optimizeFile(input, output, options);
  return {.nodesBefore = totalOf(report.operatorsBefore),
          .nodesAfter = totalOf(report.operatorsAfter),
          .bytesBefore = report.bytesBefore,
          .bytesAfter = report.saved.totalBytes,
          .warnings = report.passes.warnings,
          .reportJson = cli::toJson(report)};
}

}  // namespace onnxopt
