#include "passes/surgery/ports.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/builder/builder.h"
#include "ir/io/proto/wire_reader.h"
#include "ir/io/proto/wire_writer.h"
#include "ir/structure.h"
#include "ir/support/error.h"
#include "passes/surgery/names.h"

namespace onnxopt::surgery {
namespace {

void requireCast(const Model& model, std::string_view flag, const std::string& name, DType from,
                 DType to) {
  const auto refuse = [&](std::string_view why) {
    throw UsageError(fmt::format("{}: {} {}", flag, quote(name), why));
  };
  if (!isNumeric(from)) refuse("is not a tensor of numbers or bool");
  const int needed = from == DType::BFloat16 || to == DType::BFloat16 ? 13 : 6;
  if (model.opset() < needed) refuse(fmt::format("needs a Cast of opset {}; see --opset", needed));
}

/// Whether a Cast to `wide` and back changes nothing.
bool survivesRoundTrip(DType narrow, DType wide) {
  const bool sameKind =
      (isFloat(narrow) && isFloat(wide)) || (isInteger(narrow) && isInteger(wide));
  return sameKind && bitWidth(narrow) < bitWidth(wide);
}

/// Whether `use`, of a value that was converted from `dtype`, could as well read the original.
bool readsAnyType(const Use& use, DType dtype) {
  const Node& reader = use.user();
  if (reader.is(Op::Shape) || reader.is(Op::Size)) return true;
  return (reader.is(Op::Gather) || reader.is(Op::GatherElements)) && use.index() == 1 &&
         dtype == DType::Int32;
}

Value* castPort(Builder builder, Value* value, DType dtype, const std::string& port) {
  if (!builder.has(Op::Cast)) {
    throw Error(fmt::format("changing the type of {} takes a Cast, which --avoid-ops rules out",
                            quote(port)));
  }
  return builder.cast(value, dtype);
}

void eraseIfDead(Node& node) {
  if (isDead(node)) node.graph().eraseNode(node);
}

void retypeInput(Graph& graph, Value& input, DType dtype) {
  const Type original = input.type;
  std::vector<std::pair<Node*, size_t>> reads;
  std::vector<Node*> roundTrips;
  for (const Use& use : input.uses()) {
    Node& reader = use.user();
    if (reader.is(Op::Cast) && reader.intAttribute("to", 0) == static_cast<int64_t>(dtype) &&
        survivesRoundTrip(dtype, original.dtype)) {
      roundTrips.push_back(&reader);
    } else if (!readsAnyType(use, dtype)) {
      reads.emplace_back(&reader, use.index());
    }
  }
  input.declared->type.dtype = input.type.dtype = dtype;
  if (!reads.empty()) {
    Value* converted =
        castPort(Builder(graph, graph.firstNode()), &input, original.dtype, input.name);
    for (const auto& [reader, index] : reads) reader->setInput(index, converted);
  }
  for (Node* cast : roundTrips) {
    cast->output()->replaceAllUsesWith(&input);
    eraseIfDead(*cast);
  }
}

void retypeOutput(Graph& graph, size_t index, DType dtype) {
  Value* value = graph.output(index);
  Node* cast = value->producerIf(Op::Cast);
  Type& declared = graph.outputInfo(index).declared.type;
  const bool isRoundTrip = cast != nullptr && cast->input(0)->dtype() == dtype &&
                           survivesRoundTrip(dtype, declared.dtype);
  declared.dtype = dtype;
  graph.returnNode().setInput(
      index, isRoundTrip ? cast->input(0)
                         : castPort(Builder(graph), value, dtype, graph.outputInfo(index).name));
  if (isRoundTrip) eraseIfDead(*cast);
}

/// `message` with the name at `path` changed, where the last tag is that of the name.
void writeRenamed(const io::Message& message, std::span<const io::Tag> path,
                  const std::map<std::string, std::string>& newNames, io::WireWriter& out) {
  for (const io::Field& field : message) {
    if (field.tag() != path.front()) {
      out.verbatim(field.verbatim());
    } else if (path.size() > 1) {
      out.message(field.tag(),
                  [&] { writeRenamed(io::Message(field), path.subspan(1), newNames, out); });
    } else {
      const auto found = newNames.find(std::string(field.bytes()));
      out.text(field.tag(), found != newNames.end() ? found->second : field.bytes());
    }
  }
}

/// Quantization annotations and sharding specs refer to values by name.
void renameReferences(Graph& graph, const std::map<std::string, std::string>& newNames) {
  const auto rename = [&](std::string& extras, std::initializer_list<io::Tag> path) {
    if (extras.empty()) return;
    io::WireWriter out;
    writeRenamed(io::Message(extras), {path.begin(), path.size()}, newNames, out);
    extras = out.toString();
  };
  constexpr io::Tag kAnnotation = io::graph_tag::kQuantizationAnnotation;
  rename(graph.extras, {kAnnotation, io::quantization_tag::kTensorName});
  rename(graph.extras, {kAnnotation, io::quantization_tag::kParameter, io::entry_tag::kValue});
  for (Node& node : graph.nodes()) {
    rename(node.extras, {io::node_tag::kDeviceConfiguration, io::sharding_tag::kSpec,
                         io::sharding_tag::kTensorName});
  }
}

/// The main graph may list one name twice.
ByName<std::vector<size_t>> outputsByName(const Graph& graph) {
  ByName<std::vector<size_t>> outputs;
  for (size_t i = 0; i < graph.outputCount(); ++i) outputs[graph.outputInfo(i).name].push_back(i);
  return outputs;
}

}  // namespace

void retypePorts(Model& model, const std::map<std::string, DType>& inputTypes,
                 const std::map<std::string, DType>& outputTypes, std::vector<std::string>& notes) {
  Graph& graph = model.graph();
  const auto inputs = inputsByName(graph);
  const auto outputs = outputsByName(graph);
  const auto check = [&](std::string_view flag, const std::string& name, DType from, DType to) {
    if (inputs.contains(name) && outputs.contains(name)) {
      throw UsageError(fmt::format("{}: {} is both an input and an output", flag, quote(name)));
    }
    requireCast(model, flag, name, from, to);
    notes.push_back(fmt::format("Changed {} from {} to {}", quote(name), nameOf(from), nameOf(to)));
  };
  for (const auto& [name, dtype] : inputTypes) {
    Value& input = tensorInput(inputs, name, "--input-type");
    if (input.dtype() == dtype) continue;
    if (isOptional(input)) {
      throw UsageError(fmt::format("--input-type: {} has a default of type {}", quote(name),
                                   nameOf(input.dtype())));
    }
    check("--input-type", name, input.dtype(), dtype);
    retypeInput(graph, input, dtype);
  }
  for (const auto& [name, dtype] : outputTypes) {
    const std::vector<size_t>& indices = lookUp(outputs, name, "--output-type", "output");
    const DType original = graph.outputInfo(indices.front()).declared.type.dtype;
    if (original == dtype) continue;
    check("--output-type", name, original, dtype);
    retypeOutput(graph, indices.front(), dtype);
    for (const size_t index : indices) {
      graph.returnNode().setInput(index, graph.output(indices.front()));
      graph.outputInfo(index).declared.type.dtype = dtype;
    }
  }
  separateOutputs(graph);
}

void renamePorts(Graph& graph, const std::map<std::string, std::string>& newNames,
                 std::vector<std::string>& notes) {
  ByName<std::vector<std::string*>> occurrences;
  for (Value* input : graph.inputs()) occurrences[input->name].push_back(&input->name);
  for (size_t i = 0; i < graph.outputCount(); ++i)
    occurrences[graph.outputInfo(i).name].push_back(&graph.outputInfo(i).name);

  ByName<std::string> origins;
  for (const auto& [name, places] : occurrences) {
    if (!newNames.contains(name)) origins[name] = name;
  }
  for (const auto& [name, newName] : newNames) {
    for (std::string* place : lookUp(occurrences, name, "--rename", "input or output"))
      *place = newName;
    if (const auto [other, isNew] = origins.try_emplace(newName, name); !isNew) {
      throw UsageError(fmt::format("--rename: {} and {} would both be called {}", quote(name),
                                   quote(other->second), quote(newName)));
    }
    if (name != newName)
      notes.push_back(fmt::format("Renamed {} to {}", quote(name), quote(newName)));
  }
  if (!newNames.empty()) renameReferences(graph, newNames);
}

}  // namespace onnxopt::surgery
