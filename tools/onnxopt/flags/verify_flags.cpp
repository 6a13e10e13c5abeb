#include "tools/onnxopt/flags/verify_flags.h"

#include <filesystem>
#include <system_error>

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
          .help = "Sample inputs: an .npz or .npy file, or a test_data_set folder. Repeatable.",
          .apply = [](Request& r, Text v) { r.options.passes.sampleFiles.emplace_back(v); },
          .repeat = Repeat::Allowed};
}

Flag runtimeFlag() {
  return {.name = "runtime",
          .value = "PATH",
          .form = Form::Path,
          .help = "Run the models with this libonnxruntime.",
          .apply = [](Request& r, Text v) { r.options.comparison.runtime = parseLibrary(v); },
          .needs = "--verify"};
}

}  // namespace

unsigned parseThreads(Text text) {
  constexpr int64_t kMostThreads = 4096;
  return parseInteger(text, 0, kMostThreads);
}

FlagGroup benchFlags() {
  FlagGroup group{
      "Timing",
      {
          samplesFlag(),
          {.name = "threads",
           .value = "N",
           .help = "Threads per run. The default, 0, uses all cores.",
           .apply = [](Request& r, Text v) { r.options.passes.threads = parseThreads(v); }},
          {.name = "seconds",
           .value = "X",
           .help = "How long to time each model (3). It runs at least ten times.",
           .apply = [](Request& r, Text v) { r.benchSeconds = parseSeconds(v); }},
          runtimeFlag(),
          {.name = "profile",
           .help = "Also show the time by operator, and the costliest nodes.",
           .apply = [](Request& r, Text) { r.profile = true; }},
      }};
  for (const Flag& flag : interfaceFlags().flags) {
    if (flag.name == "input-shape" || flag.name == "set-dim") group.flags.push_back(flag);
  }
  return group;
}

FlagGroup comparisonFlags() {
  return {"Verification",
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
               .apply = [](Request& r, Text v) { r.options.comparison.seed = parseInteger(v, 0); },
               .needs = "--verify"},
              {.name = "verify-timeout",
               .value = "SECONDS",
               .help = "The time that each run of a model may take (600).",
               .apply = [](Request& r,
                           Text v) { r.options.comparison.timeoutSeconds = parseSeconds(v); },
               .needs = "--verify"},
              runtimeFlag(),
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

}  // namespace onnxopt::cli
