#include "passes/precision/blocks/block_builder.h"

#include <fmt/format.h>

#include <array>

#include "passes/precision/blocks/block_rounding.h"

// ONNX Runtime folds the Casts and Transposes of constants as it loads the model. Then it fuses
// each DequantizeLinear into its MatMul, if the operands are constants that nothing else reads.

namespace onnxopt::precision::blocks {

Value* BlockBuilder::product(Node& original, const BlockWeight& weight, const std::string& name) {
  setInsertionPoint(original.graph(), &original);
  Value* x = transformedInput(original, original.input(0), weight.transform);
  Values parts;
  for (const BlockTensors& part : weight.parts) {
    Values operands = constantsOf(part, name);
    if (weight.isTransposed) {
      for (Value*& operand : operands) operand = transpose(operand, {1, 0});
    }
    parts.push_back(create(Op::MatMul, {x, dequantize(std::move(operands), 0)}));
  }
  parts.front()->producer()->name = original.name;
  parts.front()->producer()->extras = original.extras;
  Value* y = concat(parts, -1);
  if (weight.places != nullptr)
    y = create(Op::Gather, {y, constant(weight.places)}, {{"axis", int64_t{-1}}});
  if (weight.mean != nullptr)
    y = create(Op::Add, {y, create(Op::MatMul, {x, constant(weight.mean)})});
  return withScaleAndBias(original, y);
}

Value* BlockBuilder::lookup(Node& original, const BlockWeight& weight, const std::string& name) {
  setInsertionPoint(original.graph(), &original);
  Value* ids = original.input(1);
  if (weight.places != nullptr) ids = create(Op::Gather, {constant(weight.places), ids});
  // Gather takes no 4-bit type, and the parts may differ in the type of their scales.
  constexpr std::array kTypes = {DType::UInt8, DType::Float, DType::UInt8};
  Values operands;
  for (size_t i = 0; i < kTypes.size(); ++i) {
    Values tables;
    for (const BlockTensors& part : weight.parts)
      tables.push_back(converted(constantsOf(part, name)[i], kTypes[i]));
    operands.push_back(create(Op::Gather, {concat(tables, 0), ids}));
  }
  operands.front()->producer()->name = original.name;
  Value* rows = dequantize(std::move(operands), -1);
  if (weight.mean != nullptr)
    rows = create(Op::Add, {rows, constant(weight.mean->reshaped({weight.transform.features}))});
  return converted(restoredRows(rows, weight.transform), original.input(0)->dtype());
}

Values BlockBuilder::constantsOf(const BlockTensors& part, const std::string& name) {
  Values& constants = constants_[&part];
  if (constants.empty()) {
    const std::string stem = fmt::format("{}_int{}", name, bitWidth(part.elements->dtype()));
    constants = {model().addConstant(part.elements, stem),
                 model().addConstant(part.scales, stem + "_scale"),
                 model().addConstant(part.zeroPoints, stem + "_zero")};
  }
  return constants;
}

Value* BlockBuilder::dequantize(Values operands, int64_t axis) {
  operands[1] = converted(operands[1], DType::Float);
  return create(Op::DequantizeLinear, operands, {{"axis", axis}, {"block_size", kBlockSize}});
}

}  // namespace onnxopt::precision::blocks
