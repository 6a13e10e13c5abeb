#pragma once

#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/io/samples/samples.h"
#include "passes/verify/input_parts.h"
#include "passes/verify/sample_filler.h"

namespace onnxopt::verification {

/// The size that each dynamic dimension has.
using DimensionSizes = std::map<std::string, int64_t>;

struct Sample {
  NamedTensors feed;
  /// Safe to print.
  std::string description;
  DimensionSizes sizes = {};
  /// The dimensions that are too small to exercise the model, each with the size that would do.
  DimensionSizes shortfalls = {};
};

/// Makes inputs for a model from what it declares. That rarely says which sizes and values it
/// accepts, so each sample has several recipes.
class SampleGenerator {
 public:
  /// Every dynamic dimension has another size in each, and every flag is tried both ways.
  static constexpr size_t kSamples = 2;
  static constexpr uint64_t kMostBytes = uint64_t{1} << 30U;

  struct Recipe {
    DimensionSizes sizes;
    int64_t shortestAxis;
    Daring daring;
  };

  /// `model` must be sorted.
  SampleGenerator(const Model& model, uint64_t seed);

  /// For sample `index`, the most revealing first. Those that would be too large are left out.
  std::vector<Recipe> recipes(size_t index) const;
  /// Throws Error for an input whose type it cannot make.
  Sample generate(size_t index, const Recipe& recipe) const;

 private:
  /// A fixed size, or the name of a dynamic dimension.
  using Axis = std::variant<int64_t, std::string>;
  struct Input {
    InputPart part;
    InputRole role;
    std::vector<Axis> axes;
  };
  struct Dimension {
    bool isBatch;
    /// Its place among the dimensions, in the order of the inputs.
    size_t position;
    bool countsTokens = false;
    std::optional<int64_t> required = {};
    /// Below this, an axis inside the graph collapses.
    int64_t least = 0;
  };

  void addInput(const Value& value, InputPart part);
  void raiseLeastSizes(const Model& model);
  Recipe chooseSizes(size_t row, size_t column, int64_t batch, bool raised) const;
  void extendMasksOverCache(DimensionSizes& sizes) const;
  DimensionSizes shortfallsOf(const DimensionSizes& sizes) const;
  bool fits(const DimensionSizes& sizes) const;

  uint64_t seed_;
  std::vector<Input> inputs_;
  std::vector<const Value*> defaults_;
  std::map<std::string, Dimension> dimensions_;
};

}  // namespace onnxopt::verification
