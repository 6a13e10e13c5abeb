#pragma once

#include "ir/node.h"

// The tests behind the entries of consumer_faults.cpp that rules ask by name. Each looks at the
// graph as it is before the rewrite.

namespace onnxopt::faults {

bool castsLossyCastToBool(const Node& cast);
bool mayMultiplyEmptyBatch(const Node& matMul);
bool dividesIntegers(const Node& node);
bool givesDimensionToTopK(const Node& reshape);
bool poolsAxisThatPadFills(const Node& pool);
bool hasDynamicBatch(const Node& recurrence);
bool feedsConvolution(const Node& node);
bool completesRmsNormByDivision(const Node& mul);
bool completesLayerNormFormula(const Node& node);
bool raisesRankOfRotaryTable(const Node& reshape);
bool averagesRowsToNormalize(const Node& node);
bool updatesStatistics(const Node& node);
bool completesDecomposedFusion(const Node& node);

}  // namespace onnxopt::faults
