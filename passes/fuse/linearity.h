#pragma once

#include <vector>

#include "passes/fuse/affine.h"

// Which operators let an Affine of their result be traded for Affines of their operands.

namespace onnxopt::fuse {

struct OperandMap {
  size_t index;
  /// For a bias that is left out, it applies to zeros.
  Affine affine;
};

/// One way to push an Affine from the result of `node` to its operands: with these operands mapped
/// and these attributes set, it gives the mapped result.
struct Pushdown {
  Node* node;
  std::vector<OperandMap> operands;
  Attributes overrides = {};
};

/// The ways in which `node` can take `affine` off its only output, best first.
std::vector<Pushdown> pushdownsThrough(Node& node, const Affine& affine);

/// The way in which a Split can take `affines`, one for each output and null for none.
std::vector<Pushdown> pushdownsThroughSplit(Node& split, std::span<const Affine* const> affines);

/// Whether `node` multiplies by weights in input 1, and adds a bias in input 2 if it has one.
bool hasWeightsAndBias(const Node& node);

}  // namespace onnxopt::fuse
