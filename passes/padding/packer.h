#pragma once

#include <string>
#include <vector>

#include "passes/padding/marker.h"
#include "passes/padding/packing_plan.h"

namespace onnxopt::padding {

/// A graph output that has a part for each token, and will be zero at padding.
struct TokenOutput {
  size_t index;
  std::string name;
  /// Its axes either count one thing each, or one of them counts all tokens.
  TokenLayout layout;
};

std::vector<TokenOutput> findTokenOutputs(const Graph& graph, const TokenLayouts& layouts);

/// Replaces the nodes of `plans` by their packed forms, unpacks what other nodes read of them, and
/// makes `outputs` zero at padding. The graph stays sorted; types must be inferred again.
void packTokens(std::span<const PackingPlan> plans, std::span<const TokenOutput> outputs,
                const PaddingSource& source);

}  // namespace onnxopt::padding
