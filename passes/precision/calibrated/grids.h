#pragma once

#include "passes/precision/calibrated/steps.h"

namespace onnxopt::precision::calibrated {

/// How an activation is held in uint8: q in channel c stands for (q - zeroPoint) * scale *
/// factors[c].
struct Grid {
  float scale = 1;
  int zeroPoint = 0;
  /// These equalise the channels, and live in the weights on both sides. None exceeds 1.
  std::vector<double> factors = {};
  /// The channels, with those that are added for the kernels' sake and hold zeros.
  int64_t width = 0;

  bool isEqualised() const;
};

/// The grid of a gate between 0 and 1.
Grid gateGrid(const Grid& like);

/// A grid for each activation that a step of the measured `network` reads or gives.
std::vector<Grid> chooseGrids(const Network& network);

}  // namespace onnxopt::precision::calibrated
