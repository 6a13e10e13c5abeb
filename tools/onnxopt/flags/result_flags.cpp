#include "tools/onnxopt/flags/result_flags.h"

#include "tools/onnxopt/flags/request.h"
#include "tools/onnxopt/flags/values.h"

// In the functions below, `r` is the request and `v` one value of the flag.

namespace onnxopt::cli {
namespace {

using Text = const std::string&;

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

}  // namespace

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

std::vector<FlagGroup> resultFlags() {
  return {passFlags(),   interfaceFlags(), dataFlags(),
          verifyFlags(), earlyExitFlags(), paddingFlags()};
}

}  // namespace onnxopt::cli
