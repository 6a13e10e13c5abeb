#include "passes/precision/calibrated/steps.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>

#include "ir/ops/operands.h"
#include "ir/tensor/rounding.h"
#include "passes/conv/convolution.h"
#include "passes/framework/match.h"
#include "passes/fuse/affine.h"
#include "passes/fuse/clamps.h"

namespace onnxopt::precision::calibrated {
namespace {

using Kind = Step::Kind;

/// 0 unless `value` is a float tensor that is computed, and has a fixed number of channels.
int64_t channelsOf(const Value* value) {
  const bool isActivation =
      value != nullptr && !value->isConstant() && value->dtype() == DType::Float;
  return isActivation ? dimensionOf(value, 1).constant().value_or(0) : 0;
}

/// Whether `value` is a picture or a sound. What is pooled is too small to gain, and too sensitive.
bool isFeatureMap(const Value* value) {
  return channelsOf(value) > 0 && value->rank() > kFirstSpatialAxis && !isPooled(*value);
}

bool poolsGlobally(const Node& node) {
  if (node.is(Op::GlobalAveragePool)) return true;
  const auto axes = node.is(Op::ReduceMean) ? axesOf(node) : std::nullopt;
  return axes && axes->size() + kFirstSpatialAxis == node.input(0)->rank() &&
         axes->front() == kFirstSpatialAxis;
}

bool cropsSpatialAxes(const Node& slice) {
  const auto ranges = rangesOf(slice);
  return ranges && std::ranges::all_of(*ranges, [](const SliceRange& range) {
           return range.axis >= kFirstSpatialAxis;
         });
}

/// A Relu or Clip whose range holds zero, as every grid does.
std::optional<fuse::Clamp> saturationOf(const Node& node) {
  const auto clamp = fuse::clampOf(node);
  return clamp && clamp->low <= 0 && clamp->high > 0 ? clamp : std::nullopt;
}

/// By node: whether its result reaches an output of the model with no layer, sum or average between
/// to hide the steps of a grid.
std::vector<bool> headsOf(const Model& model) {
  std::vector<bool> isHead(model.nodeIdLimit());
  std::vector<const Node*> pending{&model.graph().returnNode()};
  const auto reach = [&](const Node* node) {
    if (node == nullptr || isHead[node->id()]) return;
    isHead[node->id()] = true;
    const bool sums =
        node->is(Op::Add) && !node->input(0)->isConstant() && !node->input(1)->isConstant();
    if (!isLayer(node->op()) && !sums && !poolsGlobally(*node)) pending.push_back(node);
  };
  while (!pending.empty()) {
    const Node& node = *pending.back();
    pending.pop_back();
    for (const Use& use : node.operands()) {
      if (use.value() != nullptr && isFloat(use.value()->dtype())) reach(use.value()->producer());
    }
    for (const Graph* subgraph : node.subgraphs()) pending.push_back(&subgraph->returnNode());
  }
  return isHead;
}

class NetworkFinder {
 public:
  NetworkFinder(const Model& model, const FloatNodes& kept)
      : kept_(kept), opset_(model.opset()), isHead_(headsOf(model)), isFused_(model.nodeIdLimit()) {
    forEachNode(model.graph(), [&](Node& node) {
      if (!isFused_[node.id()] && isFree(node) && channelsOf(node.output()) > 0) visit(node);
    });
  }

  Network network;

 private:
  bool isFree(const Node& node) const { return kept_.of(node) == KeepFloat::Nothing; }

  size_t indexOf(Value* value) {
    const auto [entry, isNew] = indices_.try_emplace(value, network.activations.size());
    if (isNew) network.activations.push_back({value, channelsOf(value)});
    return entry->second;
  }

  void visit(Node& node) {
    if (const auto conv = conv::convolutionOf(node, Op::Conv)) return visitConv(node, *conv);
    if (const auto affine = fuse::affineOperationOf(node)) return visitAffine(node, *affine);
    if (const auto clamp = saturationOf(node))
      return addAffine(node, clamp->x, {1}, {0}, clamp->low, clamp->high);
    Value* x = node.input(0);
    switch (node.op()) {
      case Op::HardSigmoid:
        return addAffine(node, x, {node.floatAttribute("alpha", 0.2F)},
                         {node.floatAttribute("beta", 0.5F)}, 0, 1);
      case Op::HardSwish:
        return add({Kind::HardSwish, &node}, {x});
      case Op::Add:
      case Op::Mul:
        return visitBinary(node);
      case Op::AveragePool:
      case Op::LeakyRelu:
        return add({Kind::Homogeneous, &node}, {x});
      case Op::Concat:
        if (axisOf(node) == 1) add({Kind::Concat, &node}, node.inputs());
        return;
      case Op::DepthToSpace:
        if (opset_ >= 11) add({Kind::DepthToSpace, &node}, {x});
        return;
      default:
        if (poolsGlobally(node)) add({Kind::GlobalPool, &node}, {x});
        if (picksElements(node)) add({Kind::Pick, &node}, {x});
    }
  }

  bool picksElements(const Node& node) const {
    if (node.is(Op::MaxPool)) return opset_ >= 12 && node.output(1) == nullptr;
    if (node.is(Op::Slice)) return cropsSpatialAxes(node);
    return repetitionsOf(node) ||
           (node.is(Op::Resize) && node.input(3) == nullptr && picksNearestPixels(node));
  }

  void visitConv(Node& node, const conv::Convolution& conv) {
    // More products of 255 by 127 could overflow an int32.
    constexpr int64_t kLongestSum = 1 << 15;
    const auto isFinite = [](const TensorPtr& tensor) {
      return tensor == nullptr || magnitudesOf(*tensor, 1).allFinite;
    };
    if (isHead_[node.id()] || channelsOf(conv.x) != conv.inputsPerFilter() * conv.window.groups ||
        conv.weight->elementCount() / conv.weight->dims()[0] > kLongestSum ||
        !isFinite(conv.weight) || !isFinite(conv.bias)) {
      return;
    }
    add({.kind = Kind::Conv,
         .node = &node,
         .weight = conv.weight,
         .bias = conv.bias,
         .groups = conv.window.groups},
        {conv.x});
  }

  void visitAffine(Node& node, const fuse::AffineOperation& operation) {
    const auto& [x, affine] = operation;
    if (affine.isUniform() || affine.axesAfter + kFirstSpatialAxis == x->rank())
      addAffine(node, x, affine.scale, affine.shift, -HUGE_VAL, HUGE_VAL);
  }

  void addAffine(Node& node, Value* x, std::vector<double> scale, std::vector<double> shift,
                 double floor, double ceiling) {
    if (!isFeatureMap(x)) return;
    Step step = affineStep(channelsOf(x), *x->rank(), std::move(scale), std::move(shift));
    step.node = &node;
    add(std::move(step), {x}, floor, ceiling);
  }

  void visitBinary(Node& node) {
    Value* data = node.input(0);
    Value* other = node.input(1);
    if (channelsOf(data) != channelsOf(other) || data->rank() != other->rank()) return;
    if (node.is(Op::Add)) return add({Kind::Add, &node}, {data, other});
    const Node* source = data->producer();
    const bool isGate = !isFeatureMap(data) || (source != nullptr && source->is(Op::HardSigmoid));
    if (isGate) std::swap(data, other);
    // A network of SiLUs would change between integers and floats at every layer.
    const Node* gate = other->producer();
    if (gate != nullptr && gate->is(Op::Sigmoid) && isFeatureMap(other)) return;
    add({Kind::Mul, &node}, {data, other});
  }

  void add(Step step, const Values& inputs, double floor = -HUGE_VAL, double ceiling = HUGE_VAL) {
    const auto maps = std::span(inputs).first(step.kind == Kind::Mul ? 1 : inputs.size());
    if (!std::ranges::all_of(maps, isFeatureMap)) return;
    for (Value* input : inputs) step.inputs.push_back(indexOf(input));
    Value* result = step.node->output();
    const Node* reader = soleReader(result);
    const bool saturates = step.hasFilters() || step.kind == Kind::Add;
    if (const auto clamp = saturates && reader != nullptr && isFree(*reader) ? saturationOf(*reader)
                                                                             : std::nullopt) {
      isFused_[reader->id()] = true;
      result = reader->output();
      floor = std::max(floor, clamp->low);
      ceiling = std::min(ceiling, clamp->high);
    }
    step.output = indexOf(result);
    network.activations[step.output].floor = floor;
    network.activations[step.output].ceiling = ceiling;
    network.steps.push_back(std::move(step));
  }

  const FloatNodes& kept_;
  int64_t opset_;
  std::vector<bool> isHead_;
  /// By node: whether it is the Relu or Clip of an earlier step.
  std::vector<bool> isFused_;
  absl::flat_hash_map<const Value*, size_t> indices_;
};

}  // namespace

bool isPooled(const Value& value) {
  return std::ranges::all_of(std::span(*value.shape()).subspan(kFirstSpatialAxis),
                             [](Dim size) { return size == 1; });
}

void Network::retain(const std::vector<bool>& marked) {
  std::vector<Step> retained;
  for (size_t i = 0; i < steps.size(); ++i) {
    if (marked[i]) retained.push_back(std::move(steps[i]));
  }
  steps = std::move(retained);
}

Step affineStep(int64_t channels, size_t rank, std::vector<double> scale,
                std::vector<double> shift) {
  scale.resize(channels, scale.empty() ? 1 : scale.front());
  shift.resize(channels, shift.empty() ? 0 : shift.front());
  Ints dims(rank, 1);
  dims[0] = channels;
  return {.kind = Kind::Affine,
          .node = nullptr,
          .weight = Tensor::fromDoubles(DType::Float, dims, scale),
          .bias = Tensor::fromDoubles(DType::Float, {channels}, shift),
          .groups = channels};
}

Network networkOf(const Model& model, const FloatNodes& kept) {
  return NetworkFinder(model, kept).network;
}

}  // namespace onnxopt::precision::calibrated
