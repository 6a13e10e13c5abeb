#include "tools/onnxopt/flags/result_flags.h"

#include "tools/onnxopt/flags/request.h"
#include "tools/onnxopt/flags/values.h"

// In the functions below, `r` is the request and `v` one value of the flag.

namespace onnxopt::cli {
namespace {

// In the order of their enumerations.
constexpr const char* kExternalDataModes = "auto|copy|inline|external|share";
constexpr const char* kTargets = "any|onnxruntime-cpu";
constexpr const char* kValueInfos = "all|safe|none";
constexpr const char* kPrecisions = "fp16|int8|int4";
constexpr const char* kExitRules = "entropy|max-prob";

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
           .help = "Protect these nodes from every pass, even if nothing reads them. An output's "
                   "name will do for its node.",
           .apply = [](Request& r, Text v) { r.options.edits.keepNodes.push_back(v); },
           .repeat = Repeat::AsList},
          {.name = "fold-limit",
           .value = "SIZE",
           .help = "The bytes that a rewrite may add beyond those it releases (8KiB).",
           .apply = [](Request& r, Text v) { r.options.passes.foldLimit = parseSize(v); }},
          {.name = "opset",
           .value = "N",
           .help = "Convert to this opset first: up for more fusions, or down as far as 11.",
           .apply = [](Request& r, Text v) { r.options.opset = parseInteger(v, 1, kNewestOpset); }},
          {.name = "value-info",
           .value = kValueInfos,
           .help = "Which shapes of inner values to save. 'safe', the default, leaves out what "
                   "slows or breaks a runtime.",
           .apply =
               [](Request& r, Text v) {
                 r.options.passes.valueInfo = static_cast<ValueInfo>(parseChoice(v, kValueInfos));
               }},
          {.name = "slice-output",
           .value = "NAME=SLICE",
           .form = Form::Assignment,
           .help = "Keep and compute only part of an output, as in logits=:,-1:. Repeatable.",
           .apply = [](Request& r,
                       Text v) { assign(r.options.passes.outputSlices, v, std::identity()); },
           .repeat = Repeat::Allowed},
          {.name = "rules",
           .value = "FILE",
           .form = Form::Path,
           .help = "Also apply the rewrites in this .onnxtxt file. Repeatable.",
           .apply = [](Request& r, Text v) { r.options.passes.ruleFiles.emplace_back(v); },
           .repeat = Repeat::Allowed},
          {.name = "avoid-ops",
           .value = "OP,...",
           .help = "Never add these operators, and decompose those that are there.",
           .apply = [](Request& r, Text v) { r.options.passes.avoidOps.push_back(v); },
           .repeat = Repeat::AsList},
      }};
}

FlagGroup precisionFlags() {
  return {
      "Precision",
      {
          {.name = "precision",
           .value = kPrecisions,
           .help = "Store the weights and compute in float16 or in 8 bits, or store them in 4.",
           .apply =
               [](Request& r, Text v) {
                 r.options.passes.precision.type =
                     static_cast<Precision>(parseChoice(v, kPrecisions));
               }},
          {.name = "max-error",
           .value = "X",
           .help = "Keep the most sensitive layers in more bits, until each output's relative "
                   "error is below this (0.02 for fp16, 0.15 for int8, 0.2 with "
                   "convolutions, 0.4 for int4).",
           .apply = [](Request& r,
                       Text v) { r.options.passes.precision.maxError = parseReal(v, 0); },
           .needs = "--precision"},
          {.name = "metric",
           .value = "COMMAND",
           .help = "Judge by this command. It gets a model's path for {}, and prints a score "
                   "last, of which more is better.",
           .apply = [](Request& r, Text v) { r.options.passes.precision.metric = parseMetric(v); },
           .needs = "--precision"},
          {.name = "max-drop",
           .value = "X",
           .help = "Keep layers in float until the score is within this of the original's.",
           .apply = [](Request& r,
                       Text v) { r.options.passes.precision.maxDrop = parseReal(v, 0); },
           .needs = "--metric"},
          {.name = "keep-precision",
           .value = "NAME,...",
           .help = "Keep these nodes or operator types in float.",
           .apply = [](Request& r, Text v) { r.options.passes.precision.keep.push_back(v); },
           .repeat = Repeat::AsList,
           .needs = "--precision"},
      }};
}

FlagGroup dataFlags() {
  return {
      "Weights",
      {
          {.name = "external-data",
           .value = kExternalDataModes,
           .help =
               "Where the weights go: inside or outside as in the input (auto, copy), all inside, "
               "all large ones outside, or left in the data file of an input beside the output "
               "(share).",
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
           .help = "Also store the weights as this runtime's kernels pack them (any).",
           .apply =
               [](Request& r, Text v) {
                 r.options.target = static_cast<Target>(parseChoice(v, kTargets));
               }},
      }};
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
      "Padding",
      {
          {.name = "pad-id",
           .value = "N",
           .help = "Compute only on real tokens. Padding has this id, and is masked if there is a "
                   "mask.",
           .apply = [](Request& r, Text v) { r.options.passes.padding.padId = parseInteger(v); }},
          {.name = "padding-mask",
           .value = "INPUT",
           .help = "Compute only on real tokens. Padding is where this input is zero.",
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

std::vector<FlagGroup> resultFlags() {
  return {passFlags(),   interfaceFlags(), dataFlags(),   precisionFlags(),
          verifyFlags(), earlyExitFlags(), paddingFlags()};
}

}  // namespace onnxopt::cli
