#include "passes/verify/size_needs.h"

#include <algorithm>

#include "ir/clone.h"
#include "ir/ops/operands.h"
#include "ir/shape/inference.h"
#include "ir/structure.h"

namespace onnxopt::verification {

void inferShapesFrom(const InputShapes& shapes, Model& scratch) {
  for (const Value* input : scratch.graph().inputs()) {
    const auto shape = shapes.find(input->name);
    if (shape == shapes.end() || input->declared == nullptr) continue;
    input->declared->type.shape = Dims(shape->second.begin(), shape->second.end());
  }
  liftConstantNodes(scratch.graph());
  inferTypes(scratch);
}

SizeNeeds::SizeNeeds(const Model& model, const InputShapes& ample)
    : scratch_(cloneModel(model)), wanted_(placesWithRoom(ample)) {}

bool SizeNeeds::areMetBy(const InputShapes& shapes) const {
  const auto places = placesWithRoom(shapes);
  return std::ranges::all_of(wanted_, [&](const Place& place) { return places.contains(place); });
}

// Inference is exact on numbers where it gives up on symbols, as it does at a strided pool.
absl::flat_hash_set<SizeNeeds::Place> SizeNeeds::placesWithRoom(const InputShapes& shapes) const {
  inferShapesFrom(shapes, *scratch_);
  absl::flat_hash_set<Place> places;
  forEachNode(scratch_->graph(), [&](const Node& node) {
    const Dims* result = node.output() != nullptr ? node.output()->shape() : nullptr;
    for (size_t axis = 0; result != nullptr && axis < result->size(); ++axis) {
      if ((*result)[axis].constant().value_or(0) > 1) places.emplace(node.id(), false, axis);
    }
    if (!node.is(op::Pad) || node.stringAttribute("mode", "") != "reflect") return;
    const Dims* source = node.input(0)->shape();
    const auto pads = source != nullptr && !source->empty() ? padsOf(node) : std::nullopt;
    for (size_t i = 0; pads && i < pads->size(); ++i) {
      const Dim room = (*source)[i % source->size()] - (*pads)[i];
      if (room.constant().value_or(0) > 0) places.emplace(node.id(), true, i);
    }
  });
  return places;
}

}  // namespace onnxopt::verification
