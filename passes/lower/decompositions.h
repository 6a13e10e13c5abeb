#pragma once

#include "passes/lower/decomposer.h"

// Operators in terms of others. Each function gives a value for each output of the node, or no
// values or a null first one where it does not apply. What it has built by then stays unread.

namespace onnxopt::lower {

using Decomposition = Values (*)(const Node&, Decomposer&);

/// Computes `node` without its operator, by our own decomposition or else by ONNX's function body.
/// It may first give the same operator on a wider type, which a later call decomposes.
Values decompose(Node& node, Decomposer& builder);

/// The same operator in float or int32, between Casts, for a node on a narrower type.
Values widen(const Node& node, Decomposer& builder);

// elementwise.cpp
Values decomposeCastLike(const Node& node, Decomposer& builder);
Values decomposeClip(const Node& node, Decomposer& builder);
Values decomposeDynamicQuantization(const Node& node, Decomposer& builder);
Values decomposeExtremum(const Node& node, Decomposer& builder);
Values decomposeIsNaN(const Node& node, Decomposer& builder);
Values decomposeRelu(const Node& node, Decomposer& builder);
Values decomposeSoftplus(const Node& node, Decomposer& builder);

// reductions.cpp
Values decomposeChannelNormalization(const Node& node, Decomposer& builder);
Values decomposeGlobalLpPool(const Node& node, Decomposer& builder);
Values decomposeLayerNormalization(const Node& node, Decomposer& builder);
Values decomposeMeanVarianceNormalization(const Node& node, Decomposer& builder);
Values decomposeReduction(const Node& node, Decomposer& builder);

// products.cpp
Values decomposeAttention(const Node& node, Decomposer& builder);
Values decomposeGemm(const Node& node, Decomposer& builder);
Values decomposeRotaryEmbedding(const Node& node, Decomposer& builder);

// grids.cpp
Values decomposeAffineGrid(const Node& node, Decomposer& builder);
Values decomposeGridSample(const Node& node, Decomposer& builder);

// movement.cpp
Values decomposeReshaping(const Node& node, Decomposer& builder);
Values decomposeScatterND(const Node& node, Decomposer& builder);
Values decomposeSplit(const Node& node, Decomposer& builder);
Values decomposeTrilu(const Node& node, Decomposer& builder);

inline bool succeeded(const Values& results) { return !results.empty() && results[0] != nullptr; }

}  // namespace onnxopt::lower
