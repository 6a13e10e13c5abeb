#include "passes/surgery/fixed_inputs.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/model.h"
#include "ir/shape/input_shapes.h"
#include "ir/support/error.h"
#include "passes/surgery/input_value.h"
#include "passes/surgery/names.h"
#include "passes/surgery/size_formula.h"

namespace onnxopt::surgery {
namespace {

std::set<std::string> declaredDimensions(const Graph& graph) {
  std::set<std::string> names;
  for (const Value* input : graph.inputs()) {
    if (input->declared == nullptr || !input->declared->type.shape) continue;
    for (const Dim& dim : *input->declared->type.shape) names.emplace(dim.name());
  }
  names.erase("");
  return names;
}

class InputFixer {
 public:
  InputFixer(Model& model, std::vector<std::string>& notes)
      : model_(model),
        graph_(model.graph()),
        inputs_(inputsByName(graph_)),
        dimensions_(declaredDimensions(graph_)),
        notes_(notes),
        ambiguous_(placeholderNamesOf(graph_)) {}

  void apply(const InterfaceEdits& edits) {
    fixDimensions(edits.dimensions);
    for (const auto& [name, shape] : edits.inputShapes) {
      fixShape(tensorInput(inputs_, name.empty() ? onlyInput() : name, "--input-shape"), shape,
               "--input-shape");
    }
    spreadSizes();
    setInputs(edits.inputValues);
    spreadSizes();
    if (edits.freezeInitializers) freezeInitializers();
    graph_.eraseInputs(replaced_);
    for (const auto& [name, size] : sizes_) {
      notes_.push_back(fmt::format("Fixed dimension {} at {}", quote(name), size));
    }
  }

 private:
  const std::string& onlyInput() const {
    const auto isRequired = [](const Value* input) { return !isOptional(*input); };
    if (const auto count = std::ranges::count_if(graph_.inputs(), isRequired); count != 1) {
      throw UsageError(
          fmt::format("--input-shape: the model has {} inputs, so write NAME=SHAPE", count));
    }
    return (*std::ranges::find_if(graph_.inputs(), isRequired))->name;
  }

  void fixDimensions(const Sizes& given) {
    const std::set<std::string> known = dimensionNames(model_, given);
    for (const auto& [name, size] : given) {
      if (!known.contains(name))
        refuseName("--set-dim", "input dimension", name, {known.begin(), known.end()});
      if (size < 0) throw UsageError("--set-dim: the size of " + quote(name) + " is negative");
    }
    sizes_ = given_ = given;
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
      Dim& dim = (*type.shape)[axis];
      if (!shape[axis]) {
        leftOpen_.emplace(&input, axis);
        continue;
      }
      if (dim.isConstant() && dim != *shape[axis]) {
        refuse(fmt::format("and dimension {} is already fixed at {}, not {}", axis, dim.offset(),
                           *shape[axis]));
      }
      noteSize(std::string(dim.name()), *shape[axis]);
      dim = *shape[axis];
    }
    input.type = type;
    if (toString(type) != before && flag == "--input-shape") {
      notes_.push_back(fmt::format("Fixed {} as {}", quote(input.name), printable(toString(type))));
    }
  }

  /// One axis' size stands for its name, unless --set-dim or another axis says otherwise.
  void noteSize(const std::string& name, int64_t size) {
    if (name.empty() || given_.contains(name) || ambiguous_.contains(name)) return;
    if (sizes_.emplace(name, size).first->second == size) return;
    sizes_.erase(name);
    ambiguous_.insert(name);
  }

  /// Gives the size of a name to the axes that have the name, and no size of their own.
  void spreadSizes() {
    for (const std::string& name : dimensions_) {
      if (!sizes_.contains(name) && !ambiguous_.contains(name)) settleFormula(name);
    }
    for (Value* input : graph_.inputs()) {
      if (input->declared == nullptr || !input->declared->type.shape) continue;
      Dims& shape = *input->declared->type.shape;
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        const std::string name(shape[axis].name());
        const bool staysOpen = leftOpen_.contains({input, axis}) && !given_.contains(name);
        if (sizes_.contains(name) && !staysOpen) shape[axis] = sizes_.at(name);
      }
      input->type = input->declared->type;
    }
  }

  void settleFormula(const std::string& name) {
    // Optimum has given this name to masks that cover the past and any number of new tokens.
    const bool isMisnamed =
        name == "past_sequence_length + 1" && dimensions_.contains("sequence_length");
    const auto result =
        evaluateFormula(isMisnamed ? "past_sequence_length + sequence_length" : name, sizes_);
    if (!result) return;
    if (result->size < 0) {
      throw UsageError(
          fmt::format("these sizes would make dimension {} {}", quote(name), result->size));
    }
    sizes_[name] = result->size;
  }

  void setInputs(const std::map<std::string, InputValue>& values) {
    for (const auto& [name, value] : values) {
      Value& input = tensorInput(inputs_, name, "--set-input");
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

  Model& model_;
  Graph& graph_;
  ByName<Value*> inputs_;
  std::set<std::string> dimensions_;
  std::vector<std::string>& notes_;
  /// The sizes of names: from --set-dim alone, and from all options.
  Sizes given_;
  Sizes sizes_;
  /// The names that stand for several sizes.
  std::set<std::string> ambiguous_;
  /// The axes for which --input-shape has a `?`.
  std::set<std::pair<const Value*, size_t>> leftOpen_;
  std::vector<Value*> replaced_;
};

}  // namespace

void fixInputs(Model& model, const InterfaceEdits& edits, std::vector<std::string>& notes) {
  InputFixer(model, notes).apply(edits);
}

std::set<std::string> dimensionNames(const Model& model, const Sizes& given) {
  const std::set<std::string> declared = declaredDimensions(model.graph());
  std::set<std::string> names = declared;
  for (const std::string& formula : declared) {
    if (const auto result = evaluateFormula(formula, given))
      names.insert(result->names.begin(), result->names.end());
  }
  return names;
}

}  // namespace onnxopt::surgery
