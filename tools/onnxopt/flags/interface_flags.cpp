#include "tools/onnxopt/flags/request.h"
#include "tools/onnxopt/flags/result_flags.h"
#include "tools/onnxopt/flags/values.h"

namespace onnxopt::cli {
namespace {

InputValue parseInputValue(Text text) {
  if (text.starts_with('@')) return std::filesystem::path(text.substr(1));
  return text;
}

}  // namespace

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

}  // namespace onnxopt::cli
