#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <tuple>

#include "ir/model.h"

namespace onnxopt::measure {

/// By the name of each input.
using InputShapes = std::map<std::string, Ints>;

/// Gives the inputs of a scratch model these shapes, and infers all others.
void inferShapesFrom(const InputShapes& shapes, Model& scratch);

/// What one choice of input shapes leads to inside a graph, as far as inference can tell.
struct SizeEffects {
  /// An axis needs two elements for their order to matter.
  enum class Need : uint8_t { OneElement, TwoElements, ReflectedPad };
  /// A node's id, a need, and the index of the result's axis or of the pad that has it.
  using NeedAt = std::tuple<uint32_t, Need, size_t>;

  absl::flat_hash_set<NeedAt> metNeeds;
  /// For each Squeeze and Reshape of the main graph, by id: the elements that it is given, over
  /// those that it can take. It fails unless that is 1.
  absl::flat_hash_map<uint32_t, double> load;
  /// The size of the largest computed value.
  double largestBytes = 0;
  double flops = 0;

  bool meetsAllNeedsOf(const SizeEffects& other) const;
};

/// Predicts the effects of input shapes without running the model.
class SizeProbe {
 public:
  /// `model` must be sorted.
  explicit SizeProbe(const Model& model);

  /// Linear in the graph.
  SizeEffects effectsOf(const InputShapes& shapes) const;

 private:
  std::unique_ptr<Model> scratch_;
};

}  // namespace onnxopt::measure
