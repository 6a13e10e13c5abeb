#include "passes/surgery/free_dimensions.h"

#include <absl/functional/function_ref.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "ir/clone.h"
#include "ir/ops/operands.h"
#include "ir/shape/inference.h"
#include "ir/structure.h"
#include "ir/support/error.h"
#include "passes/surgery/expose_shapes.h"
#include "passes/surgery/fixed_inputs.h"
#include "passes/surgery/names.h"
#include "passes/surgery/old_size_check.h"
#include "passes/surgery/picture_repairs.h"
#include "passes/surgery/row_by_row.h"
#include "passes/surgery/row_repairs.h"

namespace onnxopt::surgery {
namespace {

/// Checks the request. The result has no inputs if they all have that dimension already.
FreedDimension resolveRequest(const Model& model, const std::string& name,
                              const std::vector<InputAxis>& axes) {
  const ByName<Value*> inputs = inputsByName(model.graph());
  FreedDimension freed{.name = name};
  for (const auto& [inputName, givenAxis] : axes) {
    const Value& input = tensorInput(inputs, inputName, "--free-dim");
    const Type& type = input.declared->type;
    const auto refuse = [&](const std::string& why) {
      throw UsageError(fmt::format("--free-dim: {} is {}, {}", quote(input.name),
                                   printable(toString(type)), why));
    };
    const auto axis = type.shape ? normalizeAxis(givenAxis, type.shape->size()) : std::nullopt;
    if (!axis) refuse(fmt::format("which has no axis {}", givenAxis));
    const Dim size = (*type.shape)[*axis];
    if (size.name() == name) continue;
    if (!size.isConstant()) refuse(fmt::format("and axis {} is dynamic already", *axis));
    if (size == 0) refuse("which is empty");
    if (isOptional(input)) refuse("and its default has that shape");
    if (!freed.inputs.empty() && size != freed.size)
      refuse(fmt::format("but {} stands for a size of {}", quote(name), freed.size));
    if (freed.inputs.emplace(inputName, *axis).first->second != *axis)
      refuse(fmt::format("and only one of its axes can be {}", quote(name)));
    freed.size = size.offset();
  }
  if (!freed.inputs.empty() && dimensionNames(model, {}).contains(name)) {
    throw UsageError(fmt::format(
        "--free-dim: there is a dimension {} already; choose another name, or fix that one with "
        "--set-dim and free its axes too",
        quote(name)));
  }
  return freed;
}

/// Declares the freed dimension on inputs and outputs, and records those outputs in `freed`.
void declareRows(Model& model, const RowPlaces& places, FreedDimension& freed) {
  Graph& graph = model.graph();
  const auto declare = [&](Type& type, const AxisPart& place) {
    (*type.shape)[place.axis] = model.dims().symbol(
        place.step == 1 ? freed.name : fmt::format("{}*{}", place.step.offset(), freed.name));
  };
  for (Value* input : graph.inputs()) {
    if (places.contains(input)) declare(input->declared->type, places.at(input));
  }
  for (const Node& node : graph.nodes()) {
    for (const Value* result : node.outputs()) {
      if (places.contains(result) && result->declared != nullptr)
        result->declared->type.shape.reset();
    }
  }
  for (size_t i = 0; i < graph.outputCount(); ++i) {
    const auto place = places.find(graph.output(i));
    if (place == places.end()) continue;
    declare(graph.outputInfo(i).declared.type, place->second);
    freed.outputs[graph.outputInfo(i).name] = place->second.axis;
  }
}

/// An input that was forgotten often broadcasts, and then nothing else would tell.
void noteSharedInputs(const Graph& graph, const FreedDimension& freed,
                      std::vector<std::string>& notes) {
  const size_t axis = freed.inputs.begin()->second;
  for (const Value* input : graph.inputs()) {
    if (isOptional(*input) || dimensionOf(input, axis) != freed.size) continue;
    notes.push_back(fmt::format("Input {} stays {}, and is shared along {}", quote(input->name),
                                printable(toString(input->type)), quote(freed.name)));
  }
}

void freeRows(Model& model, FreedDimension& freed) {
  foldAndInfer(model);
  Graph& graph = model.graph();
  const ByName<Value*> inputs = inputsByName(graph);
  RowPlaces seeds;
  for (const auto& [name, axis] : freed.inputs) seeds[inputs.at(name)] = {axis};
  const RowPlaces places = followRows(graph, seeds, freed.size);
  declareRows(model, places, freed);
  repairForRows(graph, places, *inputs.at(freed.inputs.begin()->first), freed.size);
}

bool isOfPicture(const Model& model, const FreedDimension& freed) {
  const ByName<Value*> inputs = inputsByName(model.graph());
  return std::ranges::any_of(freed.inputs, [&](const auto& input) {
    return isPictureAxis(*inputs.at(input.first), input.second);
  });
}

/// All at once, as reshapes merge the height and the width.
void freePicture(Model& model, std::span<const FreedDimension> dimensions,
                 std::vector<std::string>& notes) {
  const ByName<Value*> inputs = inputsByName(model.graph());
  std::vector<PictureAxis> axes;
  for (const FreedDimension& freed : dimensions) {
    for (const auto& [input, axis] : freed.inputs)
      axes.push_back({inputs.at(input), axis, freed.name});
  }
  freePictureAxes(model, axes, notes);
}

/// Runs `edit`, which frees `dimensions`, and infers the types anew.
void applyEdit(Model& model, std::span<const FreedDimension> dimensions,
               std::vector<std::string>& notes, absl::FunctionRef<void()> edit) {
  try {
    if (model.opset() < 7) throw Error("this needs opset 7 or newer; convert with --opset first");
    edit();
  } catch (const Error& error) {
    std::vector<std::string> names;
    for (const FreedDimension& freed : dimensions) names.push_back(quote(freed.name));
    throw Error(fmt::format("--free-dim: cannot make {} dynamic: {}", fmt::join(names, " and "),
                            error.what()));
  }
  eraseDeadCode(model);
  // What the nodes needed at the old size need not hold at others.
  model.dims().retractFacts(0);
  inferTypes(model);
  for (const FreedDimension& freed : dimensions)
    notes.push_back(fmt::format("Freed dimension {}, which was {}", quote(freed.name), freed.size));
}

}  // namespace

std::shared_ptr<const IntendedChange> freeDimensions(
    Model& model, const std::map<std::string, std::vector<InputAxis>>& axesByName,
    std::vector<std::string>& notes) {
  std::vector<FreedDimension> all;
  std::set<std::pair<std::string, size_t>> taken;
  for (const auto& [name, axes] : axesByName) {
    FreedDimension freed = resolveRequest(model, name, axes);
    for (const auto& [input, axis] : freed.inputs) {
      if (!taken.emplace(input, axis).second)
        throw UsageError(
            fmt::format("--free-dim: axis {} of {} is given two names", axis, quote(input)));
    }
    if (!freed.inputs.empty()) all.push_back(std::move(freed));
  }
  if (all.empty()) return nullptr;
  std::unique_ptr<Model> original = cloneModel(model);
  // Folding would turn what the model computes from a picture's size into constants.
  inlineAndInfer(model);
  eraseDeadCode(model);
  std::vector<FreedDimension> picture;
  std::vector<FreedDimension> rows;
  for (const FreedDimension& freed : all)
    (isOfPicture(model, freed) ? picture : rows).push_back(freed);
  if (!picture.empty())
    applyEdit(model, picture, notes, [&] { freePicture(model, picture, notes); });

  std::unique_ptr<Model> fixedRows = cloneModel(picture.empty() ? *original : model);
  for (FreedDimension& freed : rows) {
    applyEdit(model, {&freed, 1}, notes, [&] { freeRows(model, freed); });
    noteSharedInputs(model.graph(), freed, notes);
  }
  auto check = rows.empty() ? nullptr : compareRowByRow(std::move(fixedRows), std::move(rows));
  if (picture.empty()) return check;
  return compareAtOldSize(std::move(original), std::move(all), std::move(check));
}

}  // namespace onnxopt::surgery
