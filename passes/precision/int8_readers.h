#pragma once

#include <vector>

#include "passes/precision/float_nodes.h"
#include "passes/precision/int8_weights.h"

namespace onnxopt::precision {

/// The readers of one float constant, by what can become of them in 8 bits.
struct WeightReaders {
  struct Product {
    /// A MatMul or Gemm.
    Node* node;
    /// Whether it multiplies by the transpose of the constant.
    bool transposes;
    /// How many of its features are best rotated together. It divides them.
    int64_t block = 1;
  };
  struct Operand {
    Node* node;
    size_t index;
  };

  Value* weight = nullptr;
  /// These run in 8 bits.
  std::vector<Product> products = {};
  // These two only save space, and so are empty if another reader needs the floats.
  /// A Gather or Slice of whole rows.
  std::vector<Node*> lookups = {};
  /// Of convolutions and other layers that keep computing in float.
  std::vector<Operand> operands = {};
  /// Where the lookups and operands have their scales.
  std::optional<FilterLayout> layout = {};
  /// How many products are too small or thin to gain.
  size_t smallProducts = 0;

  bool isConverted() const { return !products.empty() || !lookups.empty() || !operands.empty(); }
};

/// An entry for each float constant that is a matrix or more.
std::vector<WeightReaders> weightReadersOf(const Model& model, const FloatNodes& kept);

}  // namespace onnxopt::precision
