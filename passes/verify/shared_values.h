#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "passes/verify/model_pair.h"

namespace onnxopt::verification {

/// Runs two models on one sample, and shows the values of their main graphs that have one name in
/// both. Values are known by their position, which follows the new model's order. Methods that run
/// a model throw RuntimeRefusal.
class SharedValues {
 public:
  enum class Side : uint8_t { Original, New };
  using Tensors = std::map<size_t, TensorPtr>;
  struct Observation {
    NamedTensors outputs;
    Tensors values;
  };

  SharedValues(const ModelPair& models, const NamedTensors& feed);

  size_t size() const { return entries_.size(); }
  const std::string& name(size_t position) const { return entries_[position].name; }
  Value& value(Side side, size_t position) const;

  /// A sketch of every value that is a tensor. In place of each of `cuts`, the rest of the model
  /// reads the tensor that is given for it.
  Tensors sketch(Side side, const Tensors& cuts = {}) const;
  /// The model's outputs, and the values at `positions` as they were before any cut.
  Observation observe(Side side, std::span<const size_t> positions, const Tensors& cuts = {}) const;

 private:
  struct Entry {
    std::string name;
    Value* inOriginal;
    Value* inNew;
  };

  void divideIntoWindows();
  Observation run(Side side, std::span<const size_t> positions, const Tensors& cuts,
                  bool onlySketches) const;

  const ModelPair& models_;
  const NamedTensors& feed_;
  std::vector<Entry> entries_;
  /// The positions that one run can hold in memory together.
  std::vector<std::vector<size_t>> windows_;
};

}  // namespace onnxopt::verification
