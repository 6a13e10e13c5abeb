#pragma once

#include <string>
#include <vector>

#include "passes/padding/input_assumptions.h"
#include "passes/padding/packing_plan.h"
#include "passes/padding/token_flags.h"

namespace onnxopt::padding {

/// Why the shapes of `embedding` or of its mask rule packing out, or empty.
std::string problemWithShapes(const Node& embedding, const PaddingSource& source);

/// All that is worked out for one embedding before the graph is edited. While it lives, the model's
/// types are those under its assumptions.
struct Packing {
  /// `embedding` must have no problemWithShapes. A `loopObjection` that is not empty keeps
  /// attention on the padded batch.
  Packing(Node& embedding, const PaddingSource& given, std::string loopObjection);

  Node& embedding;
  InputAssumptions assumptions;
  TokenLayouts layouts;
  PaddingSource source;
  PaddingIndicators indicators;
  std::vector<TokenOutput> outputs;
  PaddingFlow flow;
  /// Why some attention cannot run row by row, or empty.
  std::string attentionObstacle;
  /// Empty if the embedding cannot be packed.
  std::vector<PackingPlan> plans;
};

}  // namespace onnxopt::padding
