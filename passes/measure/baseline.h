#pragma once

#include <functional>
#include <string>
#include <vector>

#include "passes/measure/runner.h"
#include "passes/measure/sample_set.h"

namespace onnxopt::measure {

/// Samples with what the original model gives for them, to compare any number of others with.
struct Baseline {
  SampleSet samples;
  /// For each sample. Large tensors are on disk.
  std::vector<NamedTensors> outputs = {};
  /// What the samples cannot show. Safe to print.
  std::vector<std::string> notes = {};
};

/// Runs `model` on `samples`. Throws Error.
Baseline recordBaseline(Model& model, SampleSet samples, const Runner& runner);

struct GenerationOptions {
  uint64_t seed = 0;
  /// A model whose inputs are narrower, and size the samples. Null for the one that is run.
  const Model* sizedLike = nullptr;
  /// Whether a decoder writes its own samples. They show the error that users will meet, where
  /// noise covers more shapes.
  bool prefersText = false;
  /// Optional. Edits each sample before it is tried.
  std::function<void(NamedTensors& feed, size_t index)> adjust = {};
};

/// Runs `model` on generated samples that it accepts. Throws Error if there are none.
Baseline generateBaseline(Model& model, const GenerationOptions& options, const Runner& runner);

}  // namespace onnxopt::measure
