#pragma once

#include <absl/container/inlined_vector.h>

#include <cmath>
#include <vector>

#include "ir/ops/window.h"
#include "passes/precision/float_nodes.h"

// A convolutional network as integer kernels would run it: steps, and the activations between them.

namespace onnxopt::precision::calibrated {

/// A float tensor [N, C, ...] that a step reads or gives.
struct Activation {
  Value* value;
  int64_t channels;
  /// The bounds of the Relu or Clip that gives it. Its grid does that work by saturating.
  double floor = -HUGE_VAL;
  double ceiling = HUGE_VAL;

  // What the samples show, for each channel. Empty until they have, or if it is not finite.
  std::vector<double> lowest = {};
  std::vector<double> highest = {};
  std::vector<double> mean = {};
  /// How many numbers each channel had, over all samples.
  double positions = 0;
};

/// One kernel, for a node and the Relu or Clip that only it feeds.
struct Step {
  enum class Kind : uint8_t {
    Conv,
    /// A scale and a shift for each channel, which runs as a depthwise 1x1 convolution. A Relu or a
    /// HardSigmoid is one too, with its bounds.
    Affine,
    HardSwish,
    Add,
    /// Its second input is the gate.
    Mul,
    /// AveragePool or LeakyRelu: each channel of the result has the scale of the input's.
    Homogeneous,
    GlobalPool,
    /// MaxPool, Resize or Slice: it picks elements within each channel, and so keeps the grid.
    Pick,
    DepthToSpace,
    Concat,
  };

  Kind kind;
  Node* node;
  /// Positions in Network::activations.
  absl::InlinedVector<size_t, 2> inputs = {};
  size_t output = 0;
  /// For a Conv or an Affine: [filters, inputs of a group, taps...], and one number for each filter
  /// or null.
  TensorPtr weight = {};
  TensorPtr bias = {};
  int64_t groups = 1;

  bool hasFilters() const { return weight != nullptr; }
  bool isDepthwise() const {
    return hasFilters() && weight->dims()[0] == groups && weight->dims()[1] == 1 && groups > 1;
  }
};

struct Network {
  std::vector<Activation> activations;
  /// In the order of the graph.
  std::vector<Step> steps;

  /// Drops the steps that are not marked, and keeps the activations where they are.
  void retain(const std::vector<bool>& marked);
};

/// Whether all spatial axes of `value`, whose rank is known, have size 1.
bool isPooled(const Value& value);

/// The depthwise Affine step that gives x * scale + shift, without its node and its activations.
Step affineStep(int64_t channels, size_t rank, std::vector<double> scale,
                std::vector<double> shift);

/// Every node of a sorted and typed model that has an integer kernel, and is not among `kept`.
Network networkOf(const Model& model, const FloatNodes& kept);

}  // namespace onnxopt::precision::calibrated
