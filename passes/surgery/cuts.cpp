#include "passes/surgery/cuts.h"

#include <absl/container/flat_hash_set.h>
#include <fmt/format.h>

#include <algorithm>

#include "ir/clone.h"
#include "ir/shape/inference.h"
#include "ir/shape/input_shapes.h"
#include "ir/structure.h"
#include "ir/support/error.h"
#include "passes/surgery/expose_shapes.h"
#include "passes/surgery/names.h"

namespace onnxopt::surgery {
namespace {

/// The types of a model's values, as declarations for new inputs.
class CutTypes {
 public:
  /// It infers a copy, since what inference learns from a node would outlast that node.
  explicit CutTypes(Model& model) : dims_(model.dims()), copy_(cloneModel(model)) {
    assumeEqualNamesAreEqual(*copy_);
    inlineAndInfer(*copy_);
    values_ = valuesByName(*copy_);
    for (const Value* input : copy_->graph().inputs()) {
      for (const Dim dim : input->type.shape.value_or(Dims())) {
        if (!dim.name().empty()) taken_.insert(names_[dim] = dim.name());
      }
    }
  }

  Type of(const Value& value) {
    const auto found = values_.find(value.name);
    Type type = found != values_.end() && !value.isConstant() ? found->second->type : value.type;
    if (!type.isKnown()) {
      throw UsageError(fmt::format(
          "--cut-inputs: the type of {} cannot be inferred, and the model does not declare it",
          quote(value.name)));
    }
    if (!type.shape && value.rank()) type.shape.emplace(*value.rank());
    for (size_t axis = 0; type.shape && axis < type.shape->size(); ++axis) {
      Dim& dim = (*type.shape)[axis];
      if (!dim.isConstant()) dim = dims_.symbol(nameFor(dim, value, axis));
    }
    return type;
  }

 private:
  /// Dimensions get the same name if, and only if, the names of the inputs make them equal.
  std::string nameFor(Dim dim, const Value& value, size_t axis) {
    if (const auto found = names_.find(dim); found != names_.end()) return found->second;
    std::string name =
        dim.isKnown() && dim.isNamed() ? dim.toString() : fmt::format("{}_{}", value.name, axis);
    while (!taken_.insert(name).second) name += "_";
    if (dim.isKnown()) names_[dim] = name;
    return name;
  }

  DimTable& dims_;
  std::unique_ptr<Model> copy_;
  ByName<Value*> values_;
  absl::flat_hash_map<Dim, std::string> names_;
  absl::flat_hash_set<std::string> taken_;
};

class Cutter {
 public:
  Cutter(Model& model, std::vector<std::string>& notes)
      : model_(model), graph_(model.graph()), values_(valuesByName(model)), notes_(notes) {}

  void cutInputs(const std::vector<std::string>& names) {
    CutTypes types(model_);
    for (const std::string& name : names) {
      Value& value = valueNamed(name, "--cut-inputs");
      cutInputs_.insert(value.isInput() ? &value : replaceByInput(value, types.of(value)));
    }
  }

  void keepOutputs(const std::vector<std::string>& names) {
    std::vector<std::string> before;
    ByName<Annotation> declarations;
    for (size_t i = graph_.outputCount(); i-- > 0; graph_.eraseOutput(i)) {
      before.push_back(graph_.outputInfo(i).name);
      declarations[before.back()] = graph_.outputInfo(i).declared;
    }
    absl::flat_hash_set<std::string_view> seen;
    for (const std::string& name : names) {
      Value& value = valueNamed(name, "--keep-outputs");
      if (seen.insert(name).second) graph_.addOutput(&value, {name, declarations[name]});
    }
    if (std::equal(before.rbegin(), before.rend(), names.begin(), names.end())) return;
    notes_.push_back(
        fmt::format("Outputs: {} kept, where there were {}", graph_.outputCount(), before.size()));
    changed_ = true;
  }

  void finish() {
    if (!changed_) return;
    // Inference may learn from any node that is present, so the dropped ones must go first.
    eraseDeadCode(model_);
    eraseUnreadInputs();
    liftConstantNodes(graph_);
    inferTypes(model_);
    refineDeclaredOutputs(model_);
    completeOutputTypes();
  }

 private:
  /// ONNX wants a rank for each output. Some follow only once constants are folded, which the
  /// passes that were asked for may not do.
  void completeOutputTypes() {
    std::unique_ptr<Model> folded;
    for (size_t i = 0; i < graph_.outputCount(); ++i) {
      Type& declared = graph_.outputInfo(i).declared.type;
      if (declared.isKnown() && (!declared.isTensor() || declared.shape)) continue;
      if (folded == nullptr) foldAndInfer(*(folded = cloneModel(model_)));
      const Type& derived = folded->graph().output(i)->type;
      if (derived.isTensor()) declared.dtype = derived.dtype;
      if (!derived.isTensor() || !derived.shape) {
        notes_.push_back(fmt::format(
            "The rank of output {} cannot be inferred, and the model does not declare it",
            quote(graph_.outputInfo(i).name)));
        continue;
      }
      // The copy's symbols mean nothing in this model.
      declared.shape = Dims();
      for (const Dim dim : *derived.shape)
        declared.shape->push_back(dim.isConstant() ? dim : Dim());
    }
  }

  Value& valueNamed(const std::string& name, std::string_view flag) const {
    Value& value = *lookUp(values_, name, flag, "value");
    requireInMainGraph(value, flag);
    return value;
  }

  Value* replaceByInput(Value& value, const Type& type) {
    Value* input = graph_.addInput(std::exchange(value.name, ""));
    input->type = type;
    input->declared = std::make_unique<Annotation>(type);
    value.replaceAllUsesWith(input);
    notes_.push_back(fmt::format(
        "Made {} an input of type {}{}", quote(input->name), printable(toString(type)),
        type.isTensor() && !type.shape ? "; its rank is unknown unless --input-shape gives it"
                                       : ""));
    changed_ = true;
    return values_[input->name] = input;
  }

  /// Weights that are listed as inputs would otherwise outlive the layers that were cut off.
  /// Required inputs stay unless the user is redrawing those too.
  void eraseUnreadInputs() {
    std::vector<Value*> unread;
    for (Value* input : graph_.inputs()) {
      const bool mayGo = cutInputs_.empty() ? isOptional(*input) : !cutInputs_.contains(input);
      if (mayGo && input->isUnused()) unread.push_back(input);
    }
    if (unread.empty()) return;
    notes_.push_back(fmt::format("Inputs removed, as no output needs them: {}", unread.size()));
    graph_.eraseInputs(unread);
  }

  Model& model_;
  Graph& graph_;
  ByName<Value*> values_;
  std::vector<std::string>& notes_;
  absl::flat_hash_set<const Value*> cutInputs_;
  bool changed_ = false;
};

}  // namespace

void cutModel(Model& model, const std::vector<std::string>& inputs,
              const std::vector<std::string>& outputs, std::vector<std::string>& notes) {
  Cutter cutter(model, notes);
  if (!inputs.empty()) cutter.cutInputs(inputs);
  if (!outputs.empty()) cutter.keepOutputs(outputs);
  cutter.finish();
}

}  // namespace onnxopt::surgery
