#include "ir/opset/convert.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/numbers.h>
#include <fmt/format.h>
#include <onnx/defs/schema.h>
#include <onnx/version_converter/convert.h>

#include <algorithm>

#include "ir/clone.h"
#include "ir/io/load.h"
#include "ir/io/save.h"
#include "ir/ops/redefinitions.h"
#include "ir/opset/adapters.h"
#include "ir/opset/schema_check.h"
#include "ir/support/error.h"

// libonnx's converter is quadratic in the graph, copies all weights and drops what it does not
// know. So it never sees the model. It converts one specimen of each kind of node that changes, and
// we repeat on the nodes of that kind what it did to the specimen.
//
// A pinned node must be converted too, so its operator is taken from opName().

namespace onnxopt {
namespace {

using io::OpsetChange;

/// Below 7 the adapters need static shapes, and on the way down from 13 several are wrong.
constexpr int64_t kOldestSource = 7;
constexpr int64_t kOldestLoweringTarget = 13;
constexpr size_t kSpecimensPerCall = 256;

/// Null outside the default domain, which no conversion touches.
const onnx::OpSchema* schemaOf(const Node& node, int64_t version) {
  if (!node.opName().domain.empty()) return nullptr;
  return onnx::OpSchemaRegistry::Schema(node.opName().type, static_cast<int>(version), "");
}

bool isReference(const Attribute& attribute) {
  return std::holds_alternative<AttributeReference>(attribute.value);
}

/// Lowering turns constant axes into attributes, so there the specimen needs their values.
TensorPtr shownValueOf(const Node& node, size_t input, OpsetChange change) {
  const Op op = node.opName().op;
  const bool isAxes = (isReduction(op) && input == 1) || (op == Op::DFT && input == 2);
  const TensorPtr tensor =
      isAxes && change.to < change.from ? io::tensorOf(node.input(input)) : nullptr;
  return tensor != nullptr && !tensor->isMissing() ? tensor : nullptr;
}

/// All that a specimen shows of a node.
struct NodeKind {
  NodeKind(const Node& example, OpsetChange change)
      : node(&example), signature(example.opName().type) {
    for (size_t i = 0; i < example.inputCount(); ++i) {
      signature += example.input(i) != nullptr ? nameOf(example.input(i)->dtype()) : "-";
      const TensorPtr shown = shownValueOf(example, i, change);
      for (const int64_t axis : shown != nullptr ? shown->toInts().value_or(Ints()) : Ints()) {
        signature += fmt::format(" {}", axis);
      }
      signature += shown != nullptr ? "=" : ",";
    }
    for (const Value* result : example.outputs()) {
      signature += fmt::format(">{}", result != nullptr ? nameOf(result->dtype()) : "-");
    }
  }

  bool operator==(const NodeKind& other) const {
    return signature == other.signature &&
           sameAttributes(node->attributes(), other.node->attributes());
  }
  template <typename Hash>
  friend Hash AbslHashValue(Hash hash,
                            const NodeKind& kind) {  // NOLINT(readability-identifier-naming)
    return Hash::combine(std::move(hash), kind.signature, hashOf(kind.node->attributes()));
  }

  const Node* node;
  std::string signature;
};

/// The nodes of one kind.
using Group = std::vector<Node*>;

/// Input `i` of specimen `k` is called "k.i".
void addSpecimen(const Node& node, OpsetChange change, Model& specimens) {
  Graph& graph = specimens.graph();
  Values inputs(node.inputCount());
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (node.input(i) == nullptr) continue;
    const std::string name = fmt::format("{}.{}", graph.nodeCount(), i);
    const TensorPtr shown = shownValueOf(node, i, change);
    inputs[i] = shown != nullptr ? specimens.addConstant(shown, name) : graph.addInput(name);
    inputs[i]->type.dtype = node.input(i)->dtype();
  }
  while (!inputs.empty() && inputs.back() == nullptr) inputs.pop_back();
  Attributes attributes = node.attributes();
  std::erase_if(attributes, isReference);
  Node& specimen =
      graph.addNode(node.opName().op, inputs, std::move(attributes), node.outputCount());
  for (size_t i = 0; i < node.outputCount(); ++i) {
    if (node.output(i) != nullptr) specimen.output(i)->type.dtype = node.output(i)->dtype();
  }
  graph.addOutput(specimen.output(), {.name = fmt::format("result{}", graph.nodeCount())});
}

/// Output `k` of the result comes from the converted specimen of group `k`.
std::unique_ptr<Model> convertSpecimens(std::span<const Group> groups, OpsetChange change) {
  Model specimens;
  specimens.irVersion = onnx::IR_VERSION;
  specimens.opsets = {{.domain = "", .version = std::min(change.from, kNewestSchemaOpset)}};
  for (const Group& group : groups) addSpecimen(*group.front(), change, specimens);
  onnx::ModelProto proto;
  if (!proto.ParseFromString(serializeModel(specimens))) throw Error("it has a damaged field");
  proto = onnx::version_conversion::ConvertVersion(
      proto, static_cast<int>(std::min(change.to, kNewestSchemaOpset)));
  return parseModel(proto.SerializeAsString());
}

/// The operand of `node` that stands where the converted specimen has `value`.
Value* counterpartOf(const Value* value, Node& node, OpsetChange change) {
  if (value == nullptr) return nullptr;
  if (TensorPtr tensor = io::tensorOf(value)) return io::constantFor(node, std::move(tensor));
  size_t index = 0;
  if (!value->isInput() ||
      !absl::SimpleAtoi(value->name.substr(value->name.find('.') + 1), &index)) {
    io::refuseConversion(node, change, "libonnx replaces it by several nodes");
  }
  return node.input(index);
}

void imitate(const Node& specimen, Node& node, OpsetChange change) {
  const onnx::OpSchema& schema = *schemaOf(specimen, change.to);
  Values inputs;
  for (const Value* input : specimen.inputs()) inputs.push_back(counterpartOf(input, node, change));
  Attributes attributes = specimen.attributes();
  std::ranges::copy_if(node.attributes(), std::back_inserter(attributes), isReference);
  for (const Attribute& attribute : attributes) {
    if (schema.attributes().contains(attribute.name)) continue;
    io::refuseConversion(node, change, "there it has no attribute " + quote(attribute.name));
  }
  if (std::ssize(inputs) > schema.max_input() || std::ssize(node.outputs()) > schema.max_output()) {
    io::refuseConversion(node, change, "there it has fewer inputs or outputs");
  }
  io::respell(node, specimen.opName().type, inputs, std::move(attributes));
}

/// libonnx's messages begin with a source position and the text of an assertion.
std::string reasonOf(std::string_view message) {
  constexpr std::string_view kLead = "failed: ";
  const size_t lead = message.find(kLead);
  if (lead != std::string_view::npos) message.remove_prefix(lead + kLead.size());
  return "libonnx's converter says " + quote(message);
}

void convertGroups(std::span<const Group> groups, OpsetChange change) {
  if (groups.empty()) return;
  std::unique_ptr<Model> converted;
  try {
    if (groups.size() <= kSpecimensPerCall) converted = convertSpecimens(groups, change);
  } catch (const std::exception& error) {
    if (groups.size() == 1) io::refuseConversion(*groups[0][0], change, reasonOf(error.what()));
  }
  if (converted == nullptr) {  // Halving also finds the node that libonnx refuses.
    convertGroups(groups.first(groups.size() / 2), change);
    return convertGroups(groups.subspan(groups.size() / 2), change);
  }
  for (size_t i = 0; i < groups.size(); ++i) {
    const Node& specimen = *converted->graph().output(i)->producer();
    for (Node* node : groups[i]) imitate(specimen, *node, change);
  }
}

/// An attribute that the target lacks can go if it only spells out its default.
void dropNewDefaults(Node& node, const onnx::OpSchema& source, const onnx::OpSchema& target) {
  for (const auto& [name, attribute] : source.attributes()) {
    const onnx::AttributeProto& fallback = attribute.default_value;
    const auto* number = node.attribute<int64_t>(name);
    const auto* text = node.attribute<std::string>(name);
    const bool isDefault = (number != nullptr && fallback.has_i() && *number == fallback.i()) ||
                           (text != nullptr && fallback.has_s() && *text == fallback.s());
    if (isDefault && !target.attributes().contains(name)) node.removeAttribute(name);
  }
}

/// Whether two definitions, both of opset 13 or later, differ for `node` only in the element types
/// that they allow. libonnx lacks many such steps downwards. New modes come as strings.
bool onlyGainedTypes(const Node& node, const onnx::OpSchema& newer, const onnx::OpSchema& older) {
  const auto sameName = [](const auto& a, const auto& b) { return a.GetName() == b.GetName(); };
  const auto keepsDefault = [&](const auto& entry) {
    const auto other = newer.attributes().find(entry.first);
    return other != newer.attributes().end() && other->second.default_value.SerializeAsString() ==
                                                    entry.second.default_value.SerializeAsString();
  };
  const auto isPlain = [&](const Attribute& attribute) {
    return older.attributes().contains(attribute.name) && !isReference(attribute) &&
           !std::holds_alternative<std::string>(attribute.value);
  };
  return std::ranges::equal(newer.inputs(), older.inputs(), sameName) &&
         std::ranges::equal(newer.outputs(), older.outputs(), sameName) &&
         std::ranges::all_of(older.attributes(), keepsDefault) &&
         std::ranges::all_of(node.attributes(), isPlain);
}

/// Converts `node` if that needs no specimen, and returns whether it did.
bool convertDirectly(Node& node, OpsetChange change) {
  const onnx::OpSchema* source = schemaOf(node, change.from);
  const onnx::OpSchema* target = schemaOf(node, change.to);
  if (isRedefinedBetween(node, change.from, change.to))
    io::refuseConversion(node, change, "its definition differs there");
  if (source == target) return true;
  if (source == nullptr) io::refuseConversion(node, change, "its name is a standard one there");
  if (target == nullptr) io::refuseConversion(node, change, "the operator does not exist there");
  if (io::adaptNode(node, change)) return true;
  if (change.to < change.from) {
    dropNewDefaults(node, *source, *target);
    if (onlyGainedTypes(node, *source, *target)) return true;
  }
  // These have only gained types. Their specimens would be as large as weights or graphs.
  const bool isVariadic =
      !source->inputs().empty() && source->inputs().back().GetOption() == onnx::OpSchema::Variadic;
  return isVariadic || node.hasSubgraphs() || node.opName().op == Op::Constant;
}

void convertGraph(Graph& graph, std::vector<OpsetImport>& opsets, int64_t version) {
  const auto opset = std::ranges::find(opsets, "", &OpsetImport::domain);
  if (opset == opsets.end() || opset->version == version) return;
  const OpsetChange change{.from = opset->version, .to = version};
  if (change.from < kOldestSource || change.from > kNewestOpset) {
    throw Error(fmt::format("cannot convert from opset {}, only from {} to {}", change.from,
                            kOldestSource, kNewestOpset));
  }
  if (version < change.from && version < kOldestLoweringTarget) {
    throw Error(fmt::format("cannot lower opset {} to {}: no model is lowered below opset {}",
                            change.from, version, kOldestLoweringTarget));
  }
  std::vector<Group> groups;
  absl::flat_hash_map<NodeKind, size_t> groupIndices;
  forEachNode(graph, [&](Node& node) {
    if (convertDirectly(node, change)) return;
    const auto [entry, isNew] = groupIndices.try_emplace(NodeKind(node, change), groups.size());
    if (isNew) groups.emplace_back();
    groups[entry->second].push_back(&node);
  });
  convertGroups(groups, change);
  if (version < change.from) {
    forEachNode(graph, [&](const Node& node) {
      if (const std::string violation = schemaViolation(node, version); !violation.empty())
        io::refuseConversion(node, change, "there it " + violation);
    });
  }
  opset->version = version;
}

}  // namespace

std::unique_ptr<Model> convertOpset(const Model& model, int64_t version) {
  if (version < kOldestSource || version > kNewestOpset) {
    throw UsageError(fmt::format("opset {} is out of reach; choose one from {} to {}", version,
                                 kOldestSource, kNewestOpset));
  }
  if (model.hasTrainingInfo)
    throw Error("cannot convert the opset of a model with training graphs");
  const std::unique_ptr<Model> draft = cloneModel(model);
  for (Function& function : draft->functions)
    convertGraph(*function.body, function.opsets, version);
  convertGraph(draft->graph(), draft->opsets, version);
  // A model's operators are interned for its opset, so the new one needs a new model.
  return cloneModel(*draft);
}

}  // namespace onnxopt
