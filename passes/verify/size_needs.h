#pragma once

#include <absl/container/flat_hash_set.h>

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <tuple>

#include "ir/model.h"

namespace onnxopt::verification {

/// By the name of each input.
using InputShapes = std::map<std::string, Ints>;

/// Gives the inputs of a scratch model these shapes, and infers all others.
void inferShapesFrom(const InputShapes& shapes, Model& scratch);

/// Tells whether input shapes leave room inside a graph: two elements along each axis, so that its
/// windows fit and their order matters, and enough for each reflecting pad.
class SizeNeeds {
 public:
  /// `model` must be sorted. What has no room even at the shapes `ample` is not asked for.
  SizeNeeds(const Model& model, const InputShapes& ample);

  /// Linear in the graph.
  bool areMetBy(const InputShapes& shapes) const;

 private:
  /// A node's id, whether it is about its pads, and which of its result's axes or of those.
  using Place = std::tuple<uint32_t, bool, size_t>;

  absl::flat_hash_set<Place> placesWithRoom(const InputShapes& shapes) const;

  std::unique_ptr<Model> scratch_;
  absl::flat_hash_set<Place> wanted_;
};

}  // namespace onnxopt::verification
