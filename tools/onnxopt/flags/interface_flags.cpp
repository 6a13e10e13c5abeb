#include "tools/onnxopt/flags/request.h"
#include "tools/onnxopt/flags/result_flags.h"
#include "tools/onnxopt/flags/values.h"

namespace onnxopt::cli {
namespace {

surgery::InputValue parseInputValue(Text text) {
  if (text.starts_with('@')) return std::filesystem::path(text.substr(1));
  return text;
}

/// NAME=SHAPE, onnxsim's NAME:SHAPE, or a bare SHAPE.
void addInputShape(Request& request, Text text) {
  auto& shapes = request.options.edits.inputShapes;
  if (text.find('=') != std::string::npos) return assign(shapes, text, parseShape);
  if (const size_t colon = text.rfind(':'); colon != std::string::npos)
    return assign(shapes, std::string(text).replace(colon, 1, "="), parseShape);
  if (!shapes.emplace("", parseShape(text)).second) throw UsageError("two shapes have no name");
}

void addFreeDimension(Request& request, Text text) {
  const size_t equals = text.rfind('=');
  const size_t colon = text.rfind(':', equals);
  if (equals >= text.size() - 1 || colon == 0 || colon == std::string::npos)
    throw UsageError("expected NAME:AXIS=DIM, as in x:0=batch");
  const std::string name = text.substr(equals + 1);
  if (name == "?") throw UsageError("the dimension needs a name");
  request.options.edits.freeDimensions[name].push_back(
      {text.substr(0, colon), parseInteger(text.substr(colon + 1, equals - colon - 1))});
}

std::string parseNewName(Text text) {
  if (text.empty()) throw UsageError("the new name is empty");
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
          {.name = "cut-inputs",
           .value = "NAME,...",
           .help = "Make these inner values inputs, and drop what only led to them.",
           .apply = [](Request& r, Text v) { r.options.edits.cutInputs.push_back(v); },
           .repeat = Repeat::AsList},
          {.name = "set-input",
           .value = "NAME=VALUE",
           .form = Form::AssignmentOrFile,
           .help = "Make an input constant: a scalar, a list with commas, or @file.npy.",
           .apply = [](Request& r,
                       Text v) { assign(r.options.edits.inputValues, v, parseInputValue); },
           .repeat = Repeat::Allowed},
          {.name = "input-shape",
           .value = "NAME=SHAPE",
           .form = Form::Assignment,
           .help = "Fix an input's shape: ids=1x128, ids:1,128, or 1x128 for the only input. A '?' "
                   "leaves a dimension as it is.",
           .apply = addInputShape,
           .repeat = Repeat::Allowed},
          {.name = "set-dim",
           .value = "NAME=N",
           .form = Form::Assignment,
           .help = "Fix a named dimension, as in batch=1.",
           .apply =
               [](Request& r, Text v) {
                 assign(r.options.edits.dimensions, v,
                        [](Text size) { return parseInteger(size, 0); });
               },
           .repeat = Repeat::AsList},
          {.name = "free-dim",
           .value = "NAME:AXIS=DIM",
           .form = Form::Assignment,
           .help = "Make a fixed axis of an input dynamic, as in x:0=batch, and repair the graph.",
           .apply = addFreeDimension,
           .repeat = Repeat::AsList},
          {.name = "freeze-initializers",
           .help = "Treat the defaults of inputs as constants, and remove those inputs.",
           .apply = [](Request& r, Text) { r.options.edits.freezeInitializers = true; }},
          {.name = "input-type",
           .value = "NAME=TYPE",
           .form = Form::Assignment,
           .help = "Give an input another element type, as in ids=int32.",
           .apply = [](Request& r,
                       Text v) { assign(r.options.edits.inputTypes, v, parseElementType); },
           .repeat = Repeat::AsList},
          {.name = "output-type",
           .value = "NAME=TYPE",
           .form = Form::Assignment,
           .help = "Give an output another element type, as in logits=float16.",
           .apply = [](Request& r,
                       Text v) { assign(r.options.edits.outputTypes, v, parseElementType); },
           .repeat = Repeat::AsList},
          {.name = "rename",
           .value = "OLD=NEW,...",
           .form = Form::Assignment,
           .help = "Rename inputs and outputs. All other options use the old names.",
           .apply = [](Request& r, Text v) { assign(r.options.edits.newNames, v, parseNewName); },
           .repeat = Repeat::AsList},
          {.name = "strip",
           .help = "Remove doc strings, and the metadata of nodes and values.",
           .apply = [](Request& r, Text) { r.options.edits.strip = true; }},
      }};
}

}  // namespace onnxopt::cli
