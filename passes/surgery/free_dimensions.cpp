#include "passes/surgery/free_dimensions.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/clone.h"
#include "ir/ops/operands.h"
#include "ir/shape/inference.h"
#include "ir/structure.h"
#include "ir/support/error.h"
#include "passes/surgery/expose_shapes.h"
#include "passes/surgery/fixed_inputs.h"
#include "passes/surgery/names.h"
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

/// Also records the outputs in `freed`.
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

void freeDimension(Model& model, FreedDimension& freed) {
  if (model.opset() < 7) throw Error("this needs opset 7 or newer; convert with --opset first");
  foldAndInfer(model);
  Graph& graph = model.graph();
  const ByName<Value*> inputs = inputsByName(graph);
  RowPlaces seeds;
  for (const auto& [name, axis] : freed.inputs) seeds[inputs.at(name)] = {axis};
  const RowPlaces places = followRows(graph, seeds, freed.size);
  declareRows(model, places, freed);
  repairForRows(graph, places, *inputs.at(freed.inputs.begin()->first), freed.size);
  eraseDeadCode(model);
  inferTypes(model);
}

}  // namespace

std::shared_ptr<const IntendedChange> freeDimensions(
    Model& model, const std::map<std::string, std::vector<InputAxis>>& axesByName,
    std::vector<std::string>& notes) {
  std::unique_ptr<Model> fixed;
  std::vector<FreedDimension> done;
  for (const auto& [name, axes] : axesByName) {
    FreedDimension freed = resolveRequest(model, name, axes);
    if (freed.inputs.empty()) continue;
    if (fixed == nullptr) fixed = cloneModel(model);
    try {
      freeDimension(model, freed);
    } catch (const Error& error) {
      throw Error(fmt::format("--free-dim: cannot make {} dynamic: {}", quote(name), error.what()));
    }
    notes.push_back(fmt::format("Freed dimension {}, which was {}", quote(name), freed.size));
    noteSharedInputs(model.graph(), freed, notes);
    done.push_back(std::move(freed));
  }
  return done.empty() ? nullptr : compareRowByRow(std::move(fixed), std::move(done));
}

}  // namespace onnxopt::surgery
