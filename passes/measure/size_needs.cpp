#include "passes/measure/size_needs.h"

#include <algorithm>

#include "ir/clone.h"
#include "ir/ops/flops.h"
#include "ir/ops/operands.h"
#include "ir/shape/inference.h"
#include "ir/structure.h"

namespace onnxopt::measure {
namespace {

/// Counted in a double, which does not overflow. 0 if the shape is not known in full.
double knownElements(const Value* value) {
  if (value == nullptr || value->shape() == nullptr) return 0;
  double count = 1;
  for (const Dim dim : *value->shape()) count *= static_cast<double>(dim.constant().value_or(0));
  return count;
}

void addMetNeeds(const Node& node, absl::flat_hash_set<SizeEffects::NeedAt>& met) {
  using enum SizeEffects::Need;
  const Dims* result = node.output() != nullptr ? node.output()->shape() : nullptr;
  for (size_t axis = 0; result != nullptr && axis < result->size(); ++axis) {
    const int64_t size = (*result)[axis].constant().value_or(0);
    if (size >= 1) met.emplace(node.id(), OneElement, axis);
    if (size >= 2) met.emplace(node.id(), TwoElements, axis);
  }
  if (!node.is(Op::Pad) || node.stringAttribute("mode", "") != "reflect") return;
  const Dims* source = node.input(0)->shape();
  const auto pads = source != nullptr && !source->empty() ? padsOf(node) : std::nullopt;
  for (size_t i = 0; pads && i < pads->size(); ++i) {
    const Dim room = (*source)[i % source->size()] - (*pads)[i];
    if (room.constant().value_or(0) > 0) met.emplace(node.id(), ReflectedPad, i);
  }
}

}  // namespace

void inferShapesFrom(const InputShapes& shapes, Model& scratch) {
  for (const Value* input : scratch.graph().inputs()) {
    const auto shape = shapes.find(input->name);
    if (shape == shapes.end() || input->declared == nullptr) continue;
    input->declared->type.shape = Dims(shape->second.begin(), shape->second.end());
  }
  liftConstantNodes(scratch.graph());
  inferTypes(scratch);
}

bool SizeEffects::meetsAllNeedsOf(const SizeEffects& other) const {
  return std::ranges::all_of(other.metNeeds,
                             [&](const NeedAt& need) { return metNeeds.contains(need); });
}

SizeProbe::SizeProbe(const Model& model) : scratch_(cloneModel(model)) {}

// Inference is exact on numbers where it gives up on symbols, as it does at a strided pool.
SizeEffects SizeProbe::effectsOf(const InputShapes& shapes) const {
  inferShapesFrom(shapes, *scratch_);
  SizeEffects effects;
  effects.flops = estimateFlops(scratch_->graph(), /*assumedDimension=*/1);
  forEachNode(scratch_->graph(), [&](const Node& node) {
    addMetNeeds(node, effects.metNeeds);
    for (const Value* output : node.outputs()) {
      if (output == nullptr) continue;
      const double bytes = knownElements(output) * bitWidth(output->dtype()) / 8;
      effects.largestBytes = std::max(effects.largestBytes, bytes);
    }
  });
  for (const Node& node : scratch_->graph().nodes()) {
    if (!node.is(Op::Squeeze) && !node.is(Op::Reshape)) continue;
    const double given = knownElements(node.input(0));
    const double taken = knownElements(node.output());
    if (given > 0 && taken > 0) effects.load[node.id()] = given / taken;
  }
  return effects;
}

}  // namespace onnxopt::measure
