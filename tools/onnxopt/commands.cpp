#include "tools/onnxopt/commands.h"

#include <algorithm>

#include "tools/onnxopt/request.h"
#include "tools/onnxopt/values.h"

// Every command and flag. In the functions below, `r` is the request and `v` one value of the flag.

namespace onnxopt::cli {
namespace {

using Text = const std::string&;

constexpr int64_t kMostThreads = 4096;
// In the order of their enumerations.
constexpr const char* kExternalDataModes = "auto|copy|inline|external";
constexpr const char* kTargets = "any|onnxruntime-cpu";
constexpr const char* kExitRules = "entropy|max-prob";

template <typename Map, typename Parse>
void assign(Map& map, Text assignment, Parse parse) {
  const auto [name, value] = parseAssignment(assignment);
  if (!map.emplace(name, parse(value)).second) throw UsageError(quote(name) + " is given twice");
}

InputValue parseInputValue(Text text) {
  if (text.starts_with('@')) return std::filesystem::path(text.substr(1));
  return text;
}

Shard parseShard(Text text) {
  const size_t slash = text.find('/');
  if (slash == std::string::npos) throw UsageError("expected I/N, such as 1/4");
  const int64_t count = parseInteger(text.substr(slash + 1), 1);
  return {static_cast<size_t>(parseInteger(text.substr(0, slash), 1, count)),
          static_cast<size_t>(count)};
}

FlagGroup passFlags() {
  return {
      "Passes",
      {
          {.name = "passes",
           .value = "PASS,...",
           .help = "Run these passes, in order. The groups are 'default' and 'none'.",
           .apply = [](Request& r, Text v) { r.options.passes.passes.push_back(v); },
           .repeat = Repeat::AsList},
          {.name = "skip-passes",
           .value = "PASS,...",
           .help = "Leave out these passes or single rules.",
           .apply = [](Request& r, Text v) { r.options.passes.skip.push_back(v); },
           .repeat = Repeat::AsList},
          {.name = "enable-rules",
           .value = "RULE,...",
           .help = "Turn on rules that are off by default.",
           .apply = [](Request& r, Text v) { r.options.passes.enableRules.push_back(v); },
           .repeat = Repeat::AsList},
          {.name = "keep-nodes",
           .value = "NAME,...",
           .help = "Protect these nodes from every pass. An output's name will do for its node.",
           .apply = [](Request& r, Text v) { r.options.edits.keepNodes.push_back(v); },
           .repeat = Repeat::AsList},
          {.name = "fold-limit",
           .value = "SIZE",
           .help = "The bytes that a rewrite may add beyond those it releases (8KiB).",
           .apply = [](Request& r, Text v) { r.options.passes.foldLimit = parseSize(v); }},
          {.name = "opset",
           .value = "N",
           .help = "Convert to this opset first, which may allow more fusions.",
           .apply = [](Request& r, Text v) { r.options.opset = parseInteger(v, 1, kNewestOpset); }},
      }};
}

FlagGroup interfaceFlags() {
  return {
      "Inputs and outputs",
      {
          {.name = "keep-outputs",
           .value = "NAME,...",
           .help = "Keep only these outputs. Any value's name will do, which cuts the model short.",
           .apply = [](Request& r, Text v) { r.options.edits.keepOutputs.push_back(v); },
           .repeat = Repeat::AsList},
          {.name = "set-input",
           .value = "NAME=VALUE",
           .help = "Make an input constant: a scalar, a list with commas, or @file.npy.",
           .apply = [](Request& r,
                       Text v) { assign(r.options.edits.inputValues, v, parseInputValue); },
           .repeat = Repeat::Allowed},
          {.name = "input-shape",
           .value = "NAME=SHAPE",
           .help = "Fix an input's shape, as in ids=1x128. A '?' leaves a dimension as it is.",
           .apply = [](Request& r, Text v) { assign(r.options.edits.inputShapes, v, parseShape); },
           .repeat = Repeat::Allowed},
          {.name = "set-dim",
           .value = "NAME=N",
           .help = "Fix a named dimension, as in batch=1.",
           .apply =
               [](Request& r, Text v) {
                 assign(r.options.edits.dimensions, v,
                        [](Text size) { return parseInteger(size, 0); });
               },
           .repeat = Repeat::AsList},
          {.name = "freeze-initializers",
           .help = "Treat the defaults of inputs as constants, and remove those inputs.",
           .apply = [](Request& r, Text) { r.options.edits.freezeInitializers = true; }},
      }};
}

FlagGroup dataFlags() {
  return {
      "Weights",
      {
          {.name = "external-data",
           .value = kExternalDataModes,
           .help = "Where the weights go: as the input has them (auto), into a data file of the "
                   "output's own (copy), all inside the model, or all large ones outside it.",
           .apply =
               [](Request& r, Text v) {
                 r.options.save.externalData =
                     static_cast<ExternalData>(parseChoice(v, kExternalDataModes));
               }},
          {.name = "require-data",
           .help = "Make missing external data an error.",
           .apply = [](Request& r, Text) { r.options.requireData = true; }},
          {.name = "target",
           .value = kTargets,
           .help = "Also store the weights as this runtime's kernels pack them.",
           .apply =
               [](Request& r, Text v) {
                 r.options.target = static_cast<Target>(parseChoice(v, kTargets));
               }},
      }};
}

FlagGroup comparisonFlags() {
  return {"Verification",
          {
              {.name = "inputs",
               .value = "FILE",
               .help = "Sample inputs: an .npz file or a test_data_set folder. Repeatable.",
               .apply = [](Request& r, Text v) { r.options.passes.sampleFiles.emplace_back(v); },
               .repeat = Repeat::Allowed},
              {.name = "rtol",
               .value = "X",
               .help = "The relative tolerance. The default suits each type.",
               .apply = [](Request& r, Text v) { r.options.comparison.rtol = parseReal(v, 0); },
               .needs = "--verify"},
              {.name = "atol",
               .value = "X",
               .help = "The absolute tolerance. The default suits each type.",
               .apply = [](Request& r, Text v) { r.options.comparison.atol = parseReal(v, 0); },
               .needs = "--verify"},
              {.name = "seed",
               .value = "N",
               .help = "The seed of generated inputs and random operators (0).",
               .apply = [](Request& r, Text v) { r.options.comparison.seed = parseInteger(v, 0); },
               .needs = "--verify"},
          }};
}

FlagGroup verifyFlags() {
  FlagGroup group = comparisonFlags();
  group.flags.insert(
      group.flags.begin(),
      {.name = "verify",
       .help = "Run both models first, and write nothing unless their outputs match.",
       .apply = [](Request& r, Text) { r.options.verify = true; }});
  return group;
}

FlagGroup earlyExitFlags() {
  return {
      "Early exit (--passes=default,early-exit)",
      {
          {.name = "exit-ramps",
           .value = "NAME,...",
           .help = "The outputs that are ramps, earliest first.",
           .apply = [](Request& r, Text v) { r.options.passes.earlyExit.ramps.push_back(v); },
           .repeat = Repeat::AsList,
           .needs = "early-exit"},
          {.name = "exit-rule",
           .value = kExitRules,
           .help = "A row leaves when its entropy is below the threshold, or its largest "
                   "probability above it.",
           .apply =
               [](Request& r, Text v) {
                 r.options.passes.earlyExit.rule =
                     static_cast<ExitRule>(parseChoice(v, kExitRules));
               },
           .needs = "early-exit"},
          {.name = "exit-threshold",
           .value = "X,...",
           .help = "One threshold, or one per ramp.",
           .apply = [](Request& r,
                       Text v) { r.options.passes.earlyExit.thresholds.push_back(parseReal(v)); },
           .repeat = Repeat::AsList,
           .needs = "early-exit"},
          {.name = "exit-agreement",
           .value = "X",
           .help = "Choose the thresholds that save most while this share of the samples agrees "
                   "with the last ramp.",
           .apply = [](Request& r,
                       Text v) { r.options.passes.earlyExit.agreement = parseReal(v, 0, 1); },
           .needs = "early-exit"},
      }};
}

FlagGroup paddingFlags() {
  return {
      "Padding (--passes=mark-padding,default)",
      {
          {.name = "pad-id",
           .value = "N",
           .help = "The id of the padding token.",
           .apply = [](Request& r, Text v) { r.options.passes.padding.padId = parseInteger(v); }},
          {.name = "padding-mask",
           .value = "INPUT",
           .help = "Take the padding from this mask, not from the ids.",
           .apply = [](Request& r, Text v) { r.options.passes.padding.mask = v; }},
          {.name = "padding-density",
           .value = "X",
           .help = "Mark the model if the share of real tokens in the samples is below this (0.9).",
           .apply = [](Request& r,
                       Text v) { r.options.passes.padding.density = parseReal(v, 0, 1); },
           .needs = "mark-padding"},
          {.name = "embedding",
           .value = "NAME",
           .help = "The token embedding, if it is not the largest table.",
           .apply = [](Request& r, Text v) { r.options.passes.padding.embedding = v; },
           .needs = "mark-padding"},
      }};
}

Flag reportFlag() {
  return {.name = "report",
          .value = "FILE",
          .help = "Write a report: Markdown if FILE ends in .md, and otherwise JSON. Repeatable.",
          .apply = [](Request& r, Text v) { r.reports.emplace_back(v); },
          .repeat = Repeat::Allowed};
}

Flag jsonFlag() {
  return {.name = "json", .help = "Print JSON.", .apply = [](Request& r, Text) { r.json = true; }};
}

Flag quietFlag() {
  return {.name = "quiet",
          .help = "Print only warnings and errors.",
          .apply = [](Request& r, Text) { r.quiet = true; },
          .letter = "q"};
}

Flag helpFlag() { return {.name = "help", .help = "Print this help.", .letter = "h"}; }

FlagGroup runFlags() {
  return {
      "Running",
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
           .help = "List the files that were read, for Make or Ninja.",
           .apply = [](Request& r, Text v) { r.depfile = v; }},
          {.name = "threads",
           .value = "N",
           .help = "Threads per model. The default, 0, uses all cores.",
           .apply = [](Request& r,
                       Text v) { r.options.passes.threads = parseInteger(v, 0, kMostThreads); }},
          quietFlag(),
          {.name = "verbose",
           .help = "Also print the changes and time of each pass and rule.",
           .apply = [](Request& r, Text) { r.verbose = true; },
           .letter = "v"},
          {.name = "debug",
           .help = "Verify the IR after each pass, and print it to standard error.",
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
  return {"Batch",
          {
              {.name = "jobs",
               .value = "N",
               .help = "Models at a time. The default, 0, is one per core.",
               .apply = [](Request& r, Text v) { r.jobs = parseInteger(v, 0, kMostThreads); },
               .letter = "j"},
              {.name = "shard",
               .value = "I/N",
               .help = "Do only part I of N, counted from 1.",
               .apply = [](Request& r, Text v) { r.shard = parseShard(v); }},
              {.name = "force",
               .help = "Redo models that are up to date.",
               .apply = [](Request& r, Text) { r.force = true; }},
          },
          false};
}

Flag tensorFlag() {
  return {.name = "tensor",
          .value = "NAME",
          .help = "Show one tensor's storage and statistics.",
          .apply = [](Request& r, Text v) { r.tensor = v; }};
}

std::vector<FlagGroup> optimizeFlags(FlagGroup own) {
  return {passFlags(),      interfaceFlags(), dataFlags(), verifyFlags(),
          earlyExitFlags(), paddingFlags(),   runFlags(),  std::move(own)};
}

}  // namespace

const std::vector<Command>& commands() {
  static const std::vector<Command> kCommands = {
      {"",
       {"IN.onnx", "OUT.onnx"},
       "Optimize a model.",
       optimizeFlags(informationFlags()),
       runOptimize},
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
      {"inspect",
       {"MODEL.onnx"},
       "Describe a model, with or without its weights.",
       {{"Output", {tensorFlag(), jsonFlag(), helpFlag()}}},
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
