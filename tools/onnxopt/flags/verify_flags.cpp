#include "tools/onnxopt/flags/verify_flags.h"

#include <filesystem>
#include <system_error>

#include "ir/clone.h"
#include "passes/surgery/fixed_inputs.h"
#include "tools/onnxopt/flags/request.h"
#include "tools/onnxopt/flags/result_flags.h"
#include "tools/onnxopt/flags/values.h"

namespace onnxopt::cli {

namespace {

std::filesystem::path parseLibrary(Text text) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(text, ignored)) {
    throw UsageError("expected the file of a library, such as libonnxruntime.so.1.26.0");
  }
  return text;
}

double parseSeconds(Text text) {
  const double seconds = parseReal(text, 0);
  if (seconds == 0) throw UsageError("expected more than 0");
  return seconds;
}

Flag samplesFlag() {
  return {.name = "inputs",
          .value = "FILE",
          .form = Form::Path,
          .help =
              "Sample inputs: an .npz or .npy file, a test_data_set folder, or a folder of "
              "those. Repeatable.",
          .apply = [](Request& r, Text v) { r.options.passes.sampleFiles.emplace_back(v); },
          .repeat = Repeat::Allowed,
          .needs = kNeedsRuns};
}

Flag runtimeFlag() {
  return {.name = "runtime",
          .value = "PATH",
          .form = Form::Path,
          .help = "Run the models with this libonnxruntime.",
          .apply = [](Request& r, Text v) { r.options.passes.measure.runtime = parseLibrary(v); },
          .needs = kNeedsRuns};
}

Flag threadsFlag() {
  return {.name = "threads",
          .value = "N",
          .help = "Threads per run. The default, 0, uses all cores.",
          .apply = [](Request& r, Text v) { r.options.passes.threads = parseThreads(v); }};
}

void addSampleSizeFlags(FlagGroup& group) {
  for (const Flag& flag : interfaceFlags().flags) {
    if (flag.name == "input-shape" || flag.name == "set-dim") group.flags.push_back(flag);
  }
}

FlagGroup sharedComparisonFlags() {
  return {
      "Verification",
      {
          samplesFlag(),
          {.name = "rtol",
           .value = "X",
           .help = "The relative tolerance. The default suits each output.",
           .apply = [](Request& r, Text v) { r.options.comparison.rtol = parseReal(v, 0); },
           .needs = "--verify"},
          {.name = "atol",
           .value = "X",
           .help = "The absolute tolerance. The default suits each output.",
           .apply = [](Request& r, Text v) { r.options.comparison.atol = parseReal(v, 0); },
           .needs = "--verify"},
          {.name = "seed",
           .value = "N",
           .help = "The seed of generated inputs and random operators (0).",
           .apply = [](Request& r, Text v) { r.options.passes.measure.seed = parseInteger(v, 0); },
           .needs = kNeedsRuns},
          {.name = "verify-timeout",
           .value = "SECONDS",
           .help = "The time that each run of a model may take (600).",
           .apply = [](Request& r,
                       Text v) { r.options.passes.measure.timeoutSeconds = parseSeconds(v); },
           .needs = kNeedsRuns},
          runtimeFlag(),
      }};
}

}  // namespace

unsigned parseThreads(Text text) {
  constexpr int64_t kMostThreads = 4096;
  return parseInteger(text, 0, kMostThreads);
}

FlagGroup benchFlags() {
  FlagGroup group{"Timing",
                  {
                      samplesFlag(),
                      threadsFlag(),
                      {.name = "seconds",
                       .value = "X",
                       .help = "How long to time each model (3). It runs at least ten times.",
                       .apply = [](Request& r, Text v) { r.benchSeconds = parseSeconds(v); }},
                      runtimeFlag(),
                      {.name = "profile",
                       .help = "Also show the time by operator, and the costliest nodes.",
                       .apply = [](Request& r, Text) { r.profile = true; }},
                  }};
  addSampleSizeFlags(group);
  return group;
}

FlagGroup tuneFlags() {
  return {"Tuning",
          {
              {.name = "seconds",
               .value = "X",
               .help = "The time for the whole search (300). Then the best so far is written.",
               .apply = [](Request& r, Text v) { r.tuneSeconds = parseSeconds(v); }},
              {.name = "save-config",
               .value = "FILE",
               .help = "Write the winner's options, for --config.",
               .apply = [](Request& r, Text v) { r.savedConfig = v; }},
          },
          false};
}

FlagGroup comparisonFlags() {
  FlagGroup group = sharedComparisonFlags();
  group.flags.push_back(
      {.name = "max-error",
       .value = "X",
       .help = "For a model in lower precision: the relative error that each output may have.",
       .apply = [](Request& r, Text v) {
         r.options.comparison.maxRelativeError = parseReal(v, 0);
       }});
  group.flags.push_back(
      {.name = "padding-mask",
       .value = "INPUT",
       .help =
           "For a model without padding: compare only the tokens at which this input is not zero.",
       .apply = [](Request& r, Text v) { r.options.passes.padding.mask = v; }});
  group.flags.push_back(
      {.name = "pad-id",
       .value = "N",
       .help =
           "For a model without padding: leave out the tokens that have this id and are masked.",
       .apply = [](Request& r, Text v) { r.options.passes.padding.padId = parseInteger(v); }});
  group.flags.push_back(threadsFlag());
  addSampleSizeFlags(group);
  return group;
}

FlagGroup verifyFlags() {
  FlagGroup group = sharedComparisonFlags();
  group.flags.insert(
      group.flags.begin(),
      {.name = "verify",
       .help = "Run both models first, and write nothing unless their outputs match. What changes "
               "numbers is checked anyway, unless this is false.",
       .apply = [](Request& r, Text) { r.options.verify = true; }});
  group.flags.push_back(
      {.name = "hold-out",
       .value = "N",
       .help = "Leave the last of every N sample files unused, to judge the result on later.",
       .apply = [](Request& r, Text v) { r.holdOut = parseInteger(v, 2); },
       .needs = "--inputs"});
  return group;
}

std::unique_ptr<Model> sizedForSamples(const Model& model, const Request& request) {
  const surgery::InterfaceEdits& edits = request.options.edits;
  if (!request.options.passes.sampleFiles.empty() &&
      !(edits.inputShapes.empty() && edits.dimensions.empty())) {
    throw UsageError("--inputs has its own shapes; leave out --input-shape and --set-dim");
  }
  auto sized = cloneModel(model);
  std::vector<std::string> ignoredNotes;
  surgery::fixInputs(*sized, edits, ignoredNotes);
  return sized;
}

}  // namespace onnxopt::cli
