#pragma once

#include <vector>

#include "passes/precision/float_nodes.h"

namespace onnxopt::precision {

/// How a layer stores its weight and computes.
enum class Scheme : uint8_t { Float, Float16, Int8, Int4 };

/// Nodes that share a scheme, because they read one weight.
struct Layer {
  std::vector<const Node*> nodes;
  /// Null for a product of two activations.
  const Value* weight = nullptr;
  /// What keeping it in float adds to the file.
  uint64_t cost = 0;
  Scheme scheme = Scheme::Float;
};

/// What is to become of a model. Making one changes nothing; an Emitter carries it out.
struct Plan {
  /// What stays in float under any scheme: by name, by rule, or for its measured range.
  FloatNodes kept;
  std::vector<Layer> layers = {};

  /// The nodes that the emitter of `scheme` must leave as they are.
  FloatNodes keptFrom(Scheme scheme) const {
    FloatNodes all = kept;
    for (const Layer& layer : layers) {
      if (layer.scheme == scheme) continue;
      for (const Node* node : layer.nodes) all.keep(*node, KeepFloat::Everything);
    }
    return all;
  }
};

}  // namespace onnxopt::precision
