#include "passes/workarounds/quantizer_types.h"

#include <map>
#include <tuple>

#include "ir/ops/operands.h"
#include "passes/consumers/faulty_pairs.h"
#include "passes/consumers/quantized_groups.h"
#include "passes/framework/match.h"

namespace onnxopt::workarounds {
namespace {

bool isByte(DType dtype) { return dtype == DType::UInt8 || dtype == DType::Int8; }

/// The model's constants of one byte. No pass is left to merge equal ones.
class ZeroPoints {
 public:
  explicit ZeroPoints(Model& model) : model_(model) {
    for (Value* constant : model.constants()) {
      const auto number = isByte(constant->dtype()) ? scalarOf(constant) : std::nullopt;
      if (number) known_.try_emplace({constant->dtype(), *constant->rank(), *number}, constant);
    }
  }

  Value* get(DType dtype, size_t rank, double number) {
    Value*& constant = known_[{dtype, rank, number}];
    if (constant == nullptr)
      constant = model_.addConstant(Tensor::scalar(dtype, number)->reshaped(Ints(rank, 1)));
    return constant;
  }

 private:
  Model& model_;
  std::map<std::tuple<DType, size_t, double>, Value*> known_;
};

/// The DequantizeLinear that ends the quantizer which `quantize` starts, if that is the second of
/// two and may change its type. Or null.
Node* endOfSecondQuantizer(const Node& quantize) {
  if (!quantize.is(Op::QuantizeLinear) || quantize.input(2) == nullptr ||
      quantize.findAttribute("output_dtype") != nullptr || !isByte(quantize.output()->dtype()) ||
      !faults::joinsTwoQuantizers(*quantize.input(0), quantize.operands()[0])) {
    return nullptr;
  }
  Node* dequantize = soleReader(quantize.output(), Op::DequantizeLinear);
  // An integer kernel needs its operands in the types that the model's author chose.
  const bool isFree = dequantize != nullptr && haveSameGrid(quantize, *dequantize) &&
                      !mayBeReadBy(dequantize->output(), isInQuantizedGroup);
  return isFree ? dequantize : nullptr;
}

}  // namespace

size_t separateQuantizersByType(Model& model) {
  ZeroPoints zeroPoints(model);
  size_t changes = 0;
  Values replaced;
  forEachNode(model.graph(), [&](Node& quantize) {
    Node* dequantize = endOfSecondQuantizer(quantize);
    if (dequantize == nullptr) return;
    const bool isSigned = quantize.output()->dtype() == DType::Int8;
    const DType dtype = isSigned ? DType::UInt8 : DType::Int8;
    const double zero = *scalarOf(quantize.input(2)) + (isSigned ? 128 : -128);
    for (Node* node : {&quantize, dequantize}) {
      Value* scale = node->input(1);
      if (node->input(2) != nullptr) replaced.push_back(node->input(2));
      node->setInputs(Values{node->input(0), scale, zeroPoints.get(dtype, *scale->rank(), zero)});
    }
    quantize.output()->type.dtype = dtype;
    quantize.output()->declared.reset();
    ++changes;
  });
  for (Value* zero : replaced) {
    if (zero->isConstant() && zero->isUnused()) model.eraseConstant(*zero);
  }
  return changes;
}

}  // namespace onnxopt::workarounds
