#include "passes/measure/output_kinds.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <vector>

#include "ir/clone.h"
#include "ir/ops/operands.h"
#include "ir/shape/inference.h"
#include "ir/structure.h"
#include "passes/measure/input_roles.h"

namespace onnxopt::measure {
namespace {

/// Whether `value` is the result of a product, but for a bias, a scale, a mask or a reshape.
bool comesFromLinearHead(const Value* value) {
  constexpr int kMostSteps = 6;
  for (int step = 0; step < kMostSteps && value->producer() != nullptr; ++step) {
    const Node& node = *value->producer();
    if (isProduct(node.op()) || node.is(Op::LogSoftmax)) return true;
    if (node.is(Op::Where)) {
      value = node.input(node.input(1)->isConstant() ? 2 : 1);
    } else if (isReshaping(node.op()) || node.is(Op::Cast)) {
      value = node.input(0);
    } else if (node.is(Op::Add) || node.is(Op::Sub) || node.is(Op::Mul) || node.is(Op::Div)) {
      if (node.input(0)->isConstant() == node.input(1)->isConstant()) return false;
      value = node.input(node.input(0)->isConstant() ? 1 : 0);
    } else {
      return false;
    }
  }
  return false;
}

/// Finds the outputs whose order, or length, follows a selection by score.
class Selections {
 public:
  explicit Selections(const Model& model) : reach_(model.nodeIdLimit(), Reach::None) {
    for (const Value* input : model.graph().inputs()) {
      for (const Dim& size : input->type.shape.value_or(Dims())) {
        if (size.isKnown() && !size.isConstant()) given_.insert(size);
      }
    }
    forEachNode(model.graph(), [&](const Node& node) { visit(node); });
  }

  std::optional<size_t> axisOf(const Value& output) const {
    const Reach reach = reachOf(&output);
    if (reach == Reach::None || output.shape() == nullptr) return std::nullopt;
    const Dims& shape = *output.shape();
    auto axis = std::ranges::find_if(shape, [&](Dim size) { return counts_.contains(size); });
    // Behind a layer, a length that depends on data is more likely that of a sound or a text.
    if (axis == shape.end() && reach == Reach::Direct) {
      axis = std::ranges::find_if(
          shape, [&](Dim size) { return !size.isConstant() && !given_.contains(size); });
    }
    return axis != shape.end() ? std::optional<size_t>(axis - shape.begin()) : std::nullopt;
  }

 private:
  enum class Reach : uint8_t { None, ThroughLayer, Direct };

  Reach reachOf(const Value* value) const {
    const Node* producer = value != nullptr ? value->producer() : nullptr;
    return producer != nullptr ? reach_[producer->id()] : Reach::None;
  }

  void visit(const Node& node) {
    Reach& reach = reach_[node.id()];
    for (const Use& use : node.operands()) reach = std::max(reach, reachOf(use.value()));
    for (const Graph* subgraph : node.subgraphs()) {
      for (const Use& use : subgraph->returnNode().operands())
        reach = std::max(reach, reachOf(use.value()));
    }
    if (isLayer(node.op())) reach = std::min(reach, Reach::ThroughLayer);
    if (node.is(Op::NonMaxSuppression) || node.is(Op::Unique) || node.is(Op::NonZero) ||
        node.is(Op::Compress)) {
      reach = Reach::Direct;
    } else if (node.is(Op::TopK)) {
      reach = Reach::Direct;
      const Value* result = node.output(node.output() != nullptr ? 0 : 1);
      const Dim count = dimensionOf(result, node.intAttribute("axis", -1));
      if (count.isKnown() && count != 1 && !given_.contains(count)) counts_.insert(count);
    }
  }

  std::vector<Reach> reach_;
  /// The dynamic sizes of the inputs' axes.
  absl::flat_hash_set<Dim> given_;
  /// How many elements each TopK selects.
  absl::flat_hash_set<Dim> counts_;
};

}  // namespace

bool isNamedLogits(std::string_view name) { return mentions(name, "logit"); }

std::map<std::string, OutputKind> outputKindsOf(const Model& model) {
  const auto typed = cloneModel(model);
  Graph& graph = typed->graph();
  liftConstantNodes(graph);
  inferTypes(*typed);
  const Selections selections(*typed);
  std::map<std::string, OutputKind> kinds;
  for (size_t i = 0; i < graph.outputCount(); ++i) {
    const std::string& name = graph.outputInfo(i).name;
    kinds[name] = {.holdsLogits = isNamedLogits(name) || comesFromLinearHead(graph.output(i)),
                   .selectionAxis = selections.axisOf(*graph.output(i)),
                   .isCache = mentions(name, "present") || isCacheName(name)};
  }
  return kinds;
}

}  // namespace onnxopt::measure
