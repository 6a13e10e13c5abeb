#include "passes/precision/float16.h"

#include <absl/container/flat_hash_map.h>
#include <fmt/format.h>

#include <algorithm>

#include "ir/structure.h"
#include "passes/precision/exact_values.h"
#include "passes/precision/overflow_risks.h"
#include "passes/precision/type_assignment.h"

namespace onnxopt::precision {
namespace {

/// Older operators broadcast by attributes, and Cast names its type by a string.
constexpr int64_t kFloat16Opset = 7;

/// Changes the types of one model, once each node's is chosen.
class HalfRewrite {
 public:
  HalfRewrite(Model& model, const FloatNodes& kept, HalfWeights& weights)
      : model_(model), kept_(kept), weights_(weights), types_(model, kept) {}

  void convertConstant(Value& constant) {
    const std::vector<Use*> half = usesWanting(constant, Side::Half);
    const std::vector<Use*> single = usesWanting(constant, Side::Float);
    const bool isLarge = isWorthRounding(&constant);
    const auto needsEveryDigit = [&](const Use* use) {
      const Node& node = use->user();
      return kept_.of(node) == KeepFloat::Everything || node.is(Op::Opaque) ||
             node.is(Op::Return) || isFloatParameter(*use);
    };
    // A large weight is stored once, and cast for the readers that want the other type.
    if (isLarge && std::ranges::any_of(single, needsEveryDigit)) {
      castForEachGraph(constant, half, DType::Float16);
      return;
    }
    if (half.empty() && (!isLarge || single.empty())) return;
    Value* rounded = model_.addConstant(weights_.rounded(constant.constant()), constant.name);
    for (Use* use : half) use->set(rounded);
    if (isLarge) {
      castForEachGraph(*rounded, single, DType::Float);
      constant.replaceAllUsesWith(rounded);
    }
    ++roundedConstants_;
  }

  /// Returns the number of changes.
  size_t finish(PassReport& report) {
    const std::vector<Node*> nodes = nodesOf(model_);
    forEachGraph(model_.graph(), [&](const Graph& graph) {
      for (Value* input : graph.inputs()) convertValue(input, false);
    });
    size_t halves = 0;
    for (Node* node : nodes) {
      if (node->id() >= firstNewNode_) continue;
      const bool isHalf = types_.isHalf(*node);
      if (isHalf) setResultType(*node);
      for (Value* result : node->outputs()) convertValue(result, isHalf);
      halves += isHalf ? 1 : 0;
    }
    for (const Node* node : nodes) {
      if (node->is(Op::Cast) && node->output() != nullptr &&
          node->output()->dtype() == DType::Float16 && node->input(0)->dtype() == DType::Float16) {
        node->output()->replaceAllUsesWith(node->input(0));
      }
    }
    sortTopologically(model_.graph());
    eraseDeadCode(model_);
    if (halves + roundedConstants_ > 0) {
      report.notes.push_back(
          fmt::format("Nodes that compute in float16: {}. Casts added: {}", halves, casts_));
    }
    return halves + roundedConstants_;
  }

 private:
  std::vector<Use*> usesWanting(const Value& value, Side side) const {
    std::vector<Use*> uses;
    for (Use& use : value.uses()) {
      if (types_.wantedBy(use) == side) uses.push_back(&use);
    }
    return uses;
  }

  Value* cast(Value& value, DType to, Graph& graph, Node* before) {
    Value* result =
        graph.addNode(Op::Cast, {&value}, {{"to", static_cast<int64_t>(to)}}, 1, before).output();
    result->type = {.dtype = to, .shape = value.type.shape};
    ++casts_;
    return result;
  }

  void castForEachGraph(Value& constant, const std::vector<Use*>& uses, DType to) {
    absl::flat_hash_map<const Graph*, Value*> casts;
    for (Use* use : uses) {
      Graph& graph = use->user().graph();
      Value*& result = casts[&graph];
      if (result == nullptr) result = cast(constant, to, graph, graph.firstNode());
      use->set(result);
    }
  }

  /// For the two operators that an attribute gives their type.
  void setResultType(Node& node) {
    if (node.output() == nullptr || node.output()->dtype() != DType::Float) return;
    if (node.is(Op::Cast)) node.setAttribute("to", static_cast<int64_t>(DType::Float16));
    if (node.is(Op::ConstantOfShape)) {
      const auto* fill = node.attribute<TensorPtr>("value");
      node.setAttribute("value", fill != nullptr
                                     ? weights_.rounded(*fill)
                                     : Tensor::scalar(DType::Float16, 0)->reshaped({1}));
    }
  }

  /// Gives a float the type of its producer, and one Cast for the readers on the other side.
  void convertValue(Value* value, bool isHalf) {
    if (value == nullptr || value->dtype() != DType::Float) return;
    if (isHalf) {
      value->type.dtype = DType::Float16;
      if (value->declared != nullptr) value->declared->type.dtype = DType::Float16;
    }
    const std::vector<Use*> others = usesWanting(*value, isHalf ? Side::Float : Side::Half);
    if (others.empty()) return;
    Graph& graph = *value->graph();
    Value* result = cast(*value, isHalf ? DType::Float : DType::Float16, graph,
                         value->isInput() ? graph.firstNode() : value->producer()->next());
    if (isHalf) std::swap(result->name, value->name);
    for (Use* use : others) use->set(result);
  }

  Model& model_;
  const FloatNodes& kept_;
  HalfWeights& weights_;
  TypeAssignment types_;
  size_t firstNewNode_ = model_.nodeIdLimit();
  size_t roundedConstants_ = 0;
  size_t casts_ = 0;
};

const Value* largestFloatConstantOf(const Node& node) {
  const Value* largest = nullptr;
  for (const Use& use : node.operands()) {
    const Value* value = use.value();
    if (value == nullptr || value->constant() == nullptr || value->dtype() != DType::Float)
      continue;
    if (largest == nullptr || value->constant()->byteSize() > largest->constant()->byteSize())
      largest = value;
  }
  return largest;
}

class Float16Emitter final : public Emitter {
 public:
  explicit Float16Emitter(ChunkWriter writer) : weights_(std::move(writer)) {}

  std::vector<Layer> layersOf(const Model& model, const FloatNodes& kept) override {
    std::vector<Layer> layers;
    absl::flat_hash_map<const Value*, size_t> positions;
    forEachNode(model.graph(), [&](const Node& node) {
      if (kept.of(node) == KeepFloat::Everything || !gainsFromHalves(node)) return;
      const Value* weight = largestFloatConstantOf(node);
      const size_t position = weight != nullptr
                                  ? positions.try_emplace(weight, layers.size()).first->second
                                  : layers.size();
      const uint64_t cost = weight != nullptr ? weight->constant()->byteSize() / 2 : 0;
      if (position == layers.size()) layers.push_back({{}, weight, cost, Scheme::Float16});
      layers[position].nodes.push_back(&node);
    });
    return layers;
  }

  size_t emit(Model& model, const Plan& plan, PassReport& report,
              const Progress& progress) override {
    FloatNodes kept = plan.keptFrom(Scheme::Float16);
    if (layersOf(model, kept).empty()) return 0;
    requireOpset(model, kFloat16Opset, "fp16");
    clampMasks(model, kept);
    eraseDeadCode(model);

    // Each weight is read twice: for its range, and to round it.
    std::vector<Value*> constants = model.constants();
    std::erase_if(constants, [](const Value* constant) {
      return constant->dtype() != DType::Float || constant->constant()->isMissing();
    });
    uint64_t total = 0;
    for (const Value* constant : constants) total += 2 * constant->constant()->byteSize();
    uint64_t done = 0;
    const auto forEachConstant = [&](auto work) {
      for (Value* constant : constants) {
        if (done < total) progress(done, total);
        done += constant->constant()->byteSize();
        work(*constant);
      }
    };
    forEachConstant([&](const Value& constant) { weights_.magnitudes(constant.constant()); });

    warnOfUnusableWeights(keepOverflowRisks(model, weights_, kept), report);
    HalfRewrite rewrite(model, kept, weights_);
    forEachConstant([&](Value& constant) { rewrite.convertConstant(constant); });
    if (total > 0) progress(total, total);
    return rewrite.finish(report);
  }

 private:
  HalfWeights weights_;
};

}  // namespace

std::unique_ptr<Emitter> float16Emitter(ChunkWriter writer) {
  return std::make_unique<Float16Emitter>(std::move(writer));
}

}  // namespace onnxopt::precision
