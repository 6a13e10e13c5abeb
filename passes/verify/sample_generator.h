#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ir/io/samples/samples.h"
#include "passes/verify/input_roles.h"

namespace onnxopt {

struct Sample {
  NamedTensors feed;
  /// Safe to print.
  std::string description;
  /// The size that each dynamic dimension has.
  std::map<std::string, int64_t> sizes = {};
};

/// Makes inputs for a model from what it declares. That rarely says which sizes and values it
/// accepts, so each sample comes in several attempts, the most revealing first.
class SampleGenerator {
 public:
  /// Every dynamic dimension has another size in each, and every flag is tried both ways.
  static constexpr size_t kSamples = 2;
  static size_t attempts();

  SampleGenerator(const Model& model, uint64_t seed);

  /// Absent if it would be very large. Throws Error for an input whose type it cannot make.
  std::optional<Sample> generate(size_t index, size_t attempt) const;

 private:
  struct Input {
    const Value* value;
    InputRole role;
    /// For each axis, a fixed size or the name of a dynamic dimension.
    std::vector<std::variant<int64_t, std::string>> axes;
  };
  struct Dimension {
    std::string name;
    bool isBatch;
    std::optional<int64_t> required = {};
  };

  void addInput(const Value& value);
  std::map<std::string, int64_t> chooseSizes(size_t index, size_t attempt) const;
  void extendMasksOverCache(std::map<std::string, int64_t>& sizes) const;

  uint64_t seed_;
  std::vector<Input> inputs_;
  std::vector<const Value*> defaults_;
  std::vector<Dimension> dimensions_;
  std::map<std::string, size_t> dimensionIndices_;
};

}  // namespace onnxopt
