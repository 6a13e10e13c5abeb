#pragma once

#include "passes/precision/blocks/block_weights.h"
#include "passes/precision/product_builder.h"

namespace onnxopt::precision::blocks {

/// Builds what stands in for the readers of weights in blocks, each in front of that reader.
class BlockBuilder : public ProductBuilder {
 public:
  using ProductBuilder::ProductBuilder;

  /// The result of a MatMul or Gemm. `name` is that of the float weight.
  Value* product(Node& original, const BlockWeight& weight, const std::string& name);
  /// The result of a Gather of rows, from a weight that is stored transposed.
  Value* lookup(Node& original, const BlockWeight& weight, const std::string& name);

 private:
  /// The operands of a DequantizeLinear.
  Values constantsOf(const BlockTensors& part, const std::string& name);
  Value* dequantize(Values operands, int64_t axis);

  absl::flat_hash_map<const BlockTensors*, Values> constants_;
};

}  // namespace onnxopt::precision::blocks
