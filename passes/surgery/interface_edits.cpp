#include "passes/surgery/interface_edits.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <fmt/format.h>

#include <algorithm>

#include "ir/model.h"
#include "ir/shape/inference.h"
#include "ir/structure.h"
#include "ir/support/error.h"
#include "ir/support/suggest.h"
#include "passes/surgery/input_value.h"

namespace onnxopt {
namespace {

template <typename T>
using ByName = absl::flat_hash_map<std::string, T>;

template <typename T>
const T& lookUp(const ByName<T>& table, const std::string& name, std::string_view flag,
                std::string_view what) {
  const auto found = table.find(name);
  if (found != table.end() && !name.empty()) return found->second;
  std::vector<std::string> names;
  for (const auto& [candidate, value] : table) names.push_back(candidate);
  std::ranges::sort(names);
  throw UsageError(
      fmt::format("{}: there is no {} {}{}", flag, what, quote(name), suggestion(name, names)));
}

void pinNodes(Model& model, const std::vector<std::string>& names) {
  ByName<std::vector<Node*>> byName;
  ByName<std::vector<Node*>> byOutput;
  const auto index = [&](Node& node) {
    byName[node.name].push_back(&node);
    for (const Value* output : node.outputs()) {
      if (output != nullptr) byOutput[output->name].push_back(&node);
    }
  };
  forEachNode(model.graph(), index);
  for (const Function& function : model.functions) forEachNode(*function.body, index);
  byName.merge(byOutput);
  for (const std::string& name : names) {
    for (Node* node : lookUp(byName, name, "--keep-nodes", "node")) node->pin();
  }
}

class Editor {
 public:
  explicit Editor(Model& model) : model_(model), graph_(model.graph()) {
    for (Value* input : graph_.inputs()) inputs_[input->name] = input;
  }

  std::vector<std::string> apply(const InterfaceEdits& edits) && {
    fixDimensions(edits.dimensions);
    for (const auto& [name, shape] : edits.inputShapes) {
      fixShape(tensorInput(name, "--input-shape"), shape, "--input-shape");
    }
    spreadSizes();
    setInputs(edits.inputValues);
    spreadSizes();
    if (!sizes_.empty()) fixAnnotations();
    if (edits.freezeInitializers) freezeInitializers();
    graph_.eraseInputs(replaced_);
    if (!edits.keepOutputs.empty()) keepOutputs(edits.keepOutputs);
    for (const auto& [name, size] : sizes_) {
      notes_.push_back(fmt::format("Fixed dimension {} at {}", quote(name), size));
    }
    return std::move(notes_);
  }

 private:
  Value& tensorInput(const std::string& name, std::string_view flag) const {
    Value& input = *lookUp(inputs_, name, flag, "input");
    if (input.declared == nullptr || !input.declared->type.isTensor()) {
      throw UsageError(fmt::format("{}: input {} is not a tensor", flag, quote(name)));
    }
    return input;
  }

  void fixDimensions(const std::map<std::string, int64_t>& dimensions) {
    ByName<bool> names;
    for (const Value* input : graph_.inputs()) {
      if (input->declared == nullptr || !input->declared->type.shape) continue;
      for (const Dim& dim : *input->declared->type.shape) names[dim.name()] = true;
    }
    for (const auto& [name, size] : dimensions) {
      lookUp(names, name, "--set-dim", "input dimension");
      if (size < 0) throw UsageError("--set-dim: the size of " + quote(name) + " is negative");
      sizes_[name] = size;
    }
  }

  void fixShape(Value& input, const InputShape& shape, std::string_view flag) {
    Type& type = input.declared->type;
    const std::string before = toString(type);
    const auto refuse = [&](const std::string& why) {
      throw UsageError(
          fmt::format("{}: {} is {}, {}", flag, quote(input.name), printable(before), why));
    };
    if (!type.shape) type.shape.emplace(shape.size());
    if (type.shape->size() != shape.size()) refuse(fmt::format("not of rank {}", shape.size()));
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (!shape[axis]) continue;
      Dim& dim = (*type.shape)[axis];
      int64_t size = dim.constant().value_or(*shape[axis]);
      if (!dim.name().empty()) size = sizes_.emplace(dim.name(), size).first->second;
      if (size != *shape[axis]) {
        refuse(fmt::format("and dimension {} is already fixed at {}, not {}", axis, size,
                           *shape[axis]));
      }
      dim = size;
    }
    input.type = type;
    if (toString(type) != before && flag == "--input-shape") {
      notes_.push_back(fmt::format("Fixed {} as {}", quote(input.name), printable(toString(type))));
    }
  }

  /// Equal names are equal sizes, so a name that is fixed on one input is fixed on all.
  void spreadSizes() {
    for (Value* input : graph_.inputs()) {
      if (input->declared == nullptr) continue;
      substitute(input->declared->type);
      substitute(input->type);
    }
  }

  /// Inference reads these only where it cannot derive a shape. The outputs' declarations wait for
  /// what it derives: exporters often give an input's name to a dimension of another size, and
  /// runtimes fold a declared constant into the model's results.
  void fixAnnotations() {
    forEachNode(graph_, [&](const Node& node) {
      for (const Value* result : node.outputs()) {
        if (result != nullptr && result->declared != nullptr) substitute(result->declared->type);
      }
    });
  }

  void substitute(Type& type) const {
    if (!type.shape) return;
    for (Dim& dim : *type.shape) {
      if (const auto found = sizes_.find(dim.name()); found != sizes_.end()) dim = found->second;
    }
  }

  void setInputs(const std::map<std::string, InputValue>& values) {
    for (const auto& [name, value] : values) {
      Value& input = tensorInput(name, "--set-input");
      const TensorPtr tensor = tensorForInput(input, value);
      fixShape(input, InputShape(tensor->dims().begin(), tensor->dims().end()), "--set-input");
      input.setDefaultValue(nullptr);
      input.setSparse(nullptr);
      replaceInput(input, model_.addConstant(tensor, name));
      notes_.push_back(fmt::format("Made input {} a constant", quote(name)));
    }
  }

  void freezeInitializers() {
    const size_t before = replaced_.size();
    for (Value* input : graph_.inputs()) {
      if (input->defaultValue() != nullptr) {
        replaceInput(*input, model_.addConstant(input->defaultValue(), input->name));
      } else if (input->sparse() != nullptr) {
        replaceInput(*input, model_.addSparseConstant(input->sparse(), input->name));
      }
    }
    if (const size_t frozen = replaced_.size() - before; frozen > 0) {
      notes_.push_back(fmt::format("Inputs whose default became a constant: {}", frozen));
    }
  }

  void replaceInput(Value& input, Value* constant) {
    input.replaceAllUsesWith(constant);
    replaced_.push_back(&input);
  }

  struct Output {
    Value* value;
    Annotation declared = {};
  };

  /// Every value that could be an output. A name means what it means in the main graph.
  ByName<Output> possibleOutputs() const {
    ByName<Output> outputs;
    for (size_t i = 0; i < graph_.outputCount(); ++i) {
      const OutputInfo& info = graph_.outputInfo(i);
      outputs.try_emplace(info.name, graph_.output(i), info.declared);
    }
    const auto add = [&](Value* value) {
      if (value != nullptr) outputs.try_emplace(value->name, value);
    };
    std::ranges::for_each(graph_.inputs(), add);
    for (const Node& node : graph_.nodes()) std::ranges::for_each(node.outputs(), add);
    std::ranges::for_each(model_.constants(), add);
    forEachNode(graph_, [&](const Node& node) { std::ranges::for_each(node.outputs(), add); });
    return outputs;
  }

  void keepOutputs(const std::vector<std::string>& names) {
    const ByName<Output> possible = possibleOutputs();
    std::vector<std::string> before;
    while (graph_.outputCount() > 0) {
      before.push_back(graph_.outputInfo(graph_.outputCount() - 1).name);
      graph_.eraseOutput(graph_.outputCount() - 1);
    }
    absl::flat_hash_set<std::string_view> seen;
    for (const std::string& name : names) {
      const auto& [value, declared] = lookUp(possible, name, "--keep-outputs", "value");
      if (!value->isConstant() && value->graph() != &graph_) {
        throw UsageError(
            fmt::format("--keep-outputs: {} exists only inside {}; keep one of that node's outputs",
                        quote(name), describe(*value->graph()->owner())));
      }
      if (seen.insert(name).second) graph_.addOutput(value, {name, declared});
    }
    if (std::equal(before.rbegin(), before.rend(), names.begin(), names.end())) return;
    notes_.push_back(
        fmt::format("Outputs: {} kept, where there were {}", graph_.outputCount(), before.size()));
    // Inference may learn from any node that is present, so the dropped ones must go first.
    eraseDeadCode(model_);
    eraseUnreadDefaults();
    liftConstantNodes(graph_);
    inferTypes(model_);
    refineDeclaredOutputs(model_);
  }

  /// Weights that are listed as inputs would otherwise outlive the layers that were cut off.
  void eraseUnreadDefaults() {
    std::vector<Value*> unread;
    for (Value* input : graph_.inputs()) {
      const bool optional = input->defaultValue() != nullptr || input->sparse() != nullptr;
      if (optional && input->isUnused()) unread.push_back(input);
    }
    if (unread.empty()) return;
    notes_.push_back(
        fmt::format("Optional inputs removed, as no kept output needs them: {}", unread.size()));
    graph_.eraseInputs(unread);
  }

  Model& model_;
  Graph& graph_;
  ByName<Value*> inputs_;
  std::map<std::string, int64_t, std::less<>> sizes_;
  std::vector<Value*> replaced_;
  std::vector<std::string> notes_;
};

/// A default that no longer fits its input would make the model invalid.
void checkDefaults(const Graph& graph) {
  for (const Value* input : graph.inputs()) {
    if (input->defaultValue() == nullptr || input->shape() == nullptr) continue;
    const auto fits = [](const Dim& dim, int64_t size) { return !dim.isConstant() || dim == size; };
    if (std::ranges::equal(*input->shape(), input->defaultValue()->dims(), fits)) continue;
    throw UsageError(
        fmt::format("the default of input {} does not fit {}; replace it with --set-input",
                    quote(input->name), printable(toString(input->type))));
  }
}

}  // namespace

std::vector<std::string> applyInterfaceEdits(Model& model, const InterfaceEdits& edits) {
  if (!edits.keepNodes.empty()) pinNodes(model, edits.keepNodes);
  const bool fixesShapes = !edits.dimensions.empty() || !edits.inputShapes.empty();
  const bool removesValues =
      !edits.keepOutputs.empty() || !edits.inputValues.empty() || edits.freezeInitializers;
  if (!fixesShapes && !removesValues) return {};
  if (removesValues && model.hasTrainingInfo) {
    throw UsageError("its training graphs refer to its inputs and outputs, so those must stay");
  }
  std::vector<std::string> notes = Editor(model).apply(edits);
  if (fixesShapes || !edits.inputValues.empty()) checkDefaults(model.graph());
  return notes;
}

std::vector<std::string> applyFinalEdits(Model& /*model*/, const InterfaceEdits& /*edits*/) {
  return {};
}

}  // namespace onnxopt
