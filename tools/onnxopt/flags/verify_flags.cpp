#include "tools/onnxopt/flags/request.h"
#include "tools/onnxopt/flags/result_flags.h"
#include "tools/onnxopt/flags/values.h"

namespace onnxopt::cli {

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

}  // namespace onnxopt::cli
