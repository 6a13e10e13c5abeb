#include "tools/onnxopt/commands/commands.h"

#include <algorithm>
#include <map>
#include <set>

#include "tools/onnxopt/flags/request.h"
#include "tools/onnxopt/flags/result_flags.h"
#include "tools/onnxopt/flags/values.h"
#include "tools/onnxopt/flags/verify_flags.h"

// Every command, and the flags that say how it runs. In the functions below, `r` is the request and
// `v` one value of the flag.

namespace onnxopt::cli {
namespace {

Shard parseShard(Text text) {
  const size_t slash = text.find('/');
  if (slash == std::string::npos) throw UsageError("expected I/N, such as 1/4");
  const int64_t count = parseInteger(text.substr(slash + 1), 1);
  return {static_cast<size_t>(parseInteger(text.substr(0, slash), 1, count)),
          static_cast<size_t>(count)};
}

Flag reportFlag() {
  return {.name = "report",
          .value = "FILE",
          .form = Form::Path,
          .help = "Write a report: Markdown if FILE ends in .md, and otherwise JSON. Repeatable.",
          .apply = [](Request& r, Text v) { r.reports.emplace_back(v); },
          .repeat = Repeat::Allowed,
          .isForWholeRun = true};
}

Flag jsonFlag() {
  return {.name = "json", .help = "Print JSON.", .apply = [](Request& r, Text) { r.json = true; }};
}

Flag quietFlag() {
  return {.name = "quiet",
          .help = "Print only warnings and errors.",
          .apply = [](Request& r, Text) { r.quiet = true; },
          .letter = "q",
          .isForWholeRun = true};
}

Flag helpFlag() { return {.name = "help", .help = "Print this help.", .letter = "h"}; }

FlagGroup runFlags() {
  return {"Running",
          {
              {.name = "config",
               .value = "FILE",
               .help = "Read options from a TOML file. The command line overrides it."},
              {.name = "dry-run",
               .help = "Say what would happen, and write no model. The output may be left out.",
               .apply = [](Request& r, Text) { r.options.save.dryRun = true; }},
              {.name = "check",
               .help = "Like --dry-run, with exit status 4 if the model would change.",
               .apply = [](Request& r, Text) { r.check = r.options.save.dryRun = true; }},
              reportFlag(),
              {.name = "depfile",
               .value = "FILE",
               .form = Form::Path,
               .help = "List the files that were read, for Make or Ninja.",
               .apply = [](Request& r, Text v) { r.depfile = v; },
               .isForWholeRun = true},
              {.name = "threads",
               .value = "N",
               .help = "Threads per model. The default, 0, uses all cores.",
               .apply = [](Request& r, Text v) { r.options.passes.threads = parseThreads(v); }},
              quietFlag(),
              {.name = "verbose",
               .help = "Also print the changes and time of each pass and rule.",
               .apply = [](Request& r, Text) { r.verbose = true; },
               .letter = "v",
               .isForWholeRun = true},
              {.name = "debug",
               .help = "Check the IR after each pass, and print it to standard error.",
               .apply = [](Request& r, Text) { r.options.passes.debug = true; }},
              helpFlag(),
          },
          false};
}

FlagGroup informationFlags() {
  return {"Information",
          {
              {.name = "list-passes", .help = "List the passes and their rules."},
              {.name = "man-page", .help = "Print the man page."},
              {.name = "bash-completion", .help = "Print the completion script for bash."},
              {.name = "version", .help = "Print the version."},
          },
          false};
}

FlagGroup batchFlags() {
  return {
      "Batch",
      {
          {.name = "jobs",
           .value = "N",
           .help = "Models at a time. The default, 0, is one per core.",
           .apply = [](Request& r, Text v) { r.jobs = parseThreads(v); },
           .letter = "j",
           .isForWholeRun = true},
          {.name = "shard",
           .value = "I/N",
           .help = "Do only part I of N, counted from 1.",
           .apply = [](Request& r, Text v) { r.shard = parseShard(v); },
           .isForWholeRun = true},
          {.name = "exclude",
           .value = "GLOB",
           .help = "Leave out the models and other files whose path ends like this. Repeatable.",
           .apply = [](Request& r, Text v) { r.excludes.push_back(v); },
           .repeat = Repeat::Allowed,
           .isForWholeRun = true},
          {.name = "share-weights",
           .help = "Store equal tensors once for all the models of a folder.",
           .apply =
               [](Request& r, Text) {
                 r.shareWeights = true;
                 r.resultFlags.emplace_back("--share-weights");
               }},
          {.name = "force",
           .help = "Redo models that are up to date.",
           .apply = [](Request& r, Text) { r.force = true; }},
          {.name = "copy-other-files",
           .help = "Also copy the files that are neither models nor their weights.",
           .apply = [](Request& r, Text) { r.copyOtherFiles = true; },
           .isForWholeRun = true},
      },
      false};
}

FlagGroup inspectFlags() {
  return {"Details",
          {
              {.name = "tensor",
               .value = "NAME",
               .help = "Show one tensor's storage and statistics.",
               .apply = [](Request& r, Text v) { r.tensor = v; }},
              {.name = "nodes",
               .help = "List every node, with types and shapes.",
               .apply = [](Request& r, Text) { r.listNodes = true; }},
              {.name = "around",
               .value = "NAME",
               .help = "List the nodes near this node or value, with types and shapes.",
               .apply = [](Request& r, Text v) { r.around = v; }},
          }};
}

std::vector<FlagGroup> optimizeFlags(FlagGroup own) {
  std::vector<FlagGroup> groups = resultFlags();
  groups.insert(groups.end(), {runFlags(), std::move(own)});
  return groups;
}

/// The plain command's flags, as tune takes them. It supplies much of what they otherwise need.
std::vector<FlagGroup> flagsForTuning() {
  const std::set<std::string> kAbsent = {"hold-out", "dry-run", "check",
                                         "depfile",  "verbose", "debug"};
  const std::map<std::string, std::string> kHelp = {
      {"max-error", "Also try what changes numbers, up to this relative error of each output."},
      {"metric",
       "Also try what changes numbers, and judge by this command. It gets a model's path for {}, "
       "and prints a score last, of which more is better."},
      {"max-drop", "How far that score may fall below the original's."},
      {"input-shape",
       "Without --inputs, the shape of a generated sample: ids=1x128. With them, fix that shape."},
      {"set-dim", "The same for a named dimension, as in batch=1."},
      {"threads", "Threads per run, as you deploy it. The default, 0, uses all cores."},
  };
  std::vector<FlagGroup> groups = optimizeFlags(tuneFlags());
  for (FlagGroup& group : groups) {
    std::erase_if(group.flags, [&](const Flag& flag) { return kAbsent.contains(flag.name); });
    for (Flag& flag : group.flags) {
      if (flag.needs != "--metric") flag.needs = flag.needs == "early-exit" ? "--exit-ramps" : "";
      if (const auto help = kHelp.find(flag.name); help != kHelp.end()) flag.help = help->second;
    }
  }
  return groups;
}

}  // namespace

const std::vector<Command>& commands() {
  static const std::vector<Command> kCommands = {
      {"",
       {"IN.onnx", "OUT.onnx"},
       "Optimize a model.",
       optimizeFlags(informationFlags()),
       runOptimize},
      {"tune",
       {"IN.onnx", "OUT.onnx"},
       "Time the options that suit a model on your samples, and write the fastest that is right.",
       flagsForTuning(),
       runTune},
      {"batch",
       {"IN_DIR", "OUT_DIR"},
       "Optimize every model below a folder, skipping those that are up to date.",
       optimizeFlags(batchFlags()),
       runBatch},
      {"verify",
       {"A.onnx", "B.onnx"},
       "Run two models and compare their outputs.",
       {comparisonFlags(), {"Output", {jsonFlag(), quietFlag(), helpFlag()}}},
       runVerify},
      {"bench",
       {"A.onnx", "[B.onnx ...]"},
       "Time models on ONNX Runtime, as they are deployed.",
       {benchFlags(), {"Output", {jsonFlag(), helpFlag()}}},
       runBench},
      {"inspect",
       {"MODEL.onnx"},
       "Describe a model, with or without its weights.",
       {inspectFlags(), {"Output", {jsonFlag(), helpFlag()}}},
       runInspect},
      {"diff",
       {"A.onnx", "B.onnx"},
       "Compare the interface, operators, size and FLOPs of two models.",
       {{"Output", {jsonFlag(), reportFlag(), helpFlag()}}},
       runDiff},
  };
  return kCommands;
}

const Command* findCommand(std::string_view name) {
  const auto found = std::ranges::find(commands(), name, &Command::name);
  return found != commands().end() ? &*found : nullptr;
}

}  // namespace onnxopt::cli
