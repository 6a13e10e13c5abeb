#include "tests/random/runtime_quirks.h"

#include <algorithm>
#include <cmath>

#include "ir/io/load.h"
#include "ir/shape/inference.h"
#include "ir/shape/operands.h"

namespace onnxopt::testing {
namespace {

bool mayBeEmpty(const Value* value) {
  return value->shape() == nullptr || !product(*value->shape()).isPositive();
}

bool partsDoNotFit(const Node& concat) {
  const auto axis = axisOf(concat, 0);
  return axis && std::ranges::any_of(concat.operands(), [&](const Use& use) {
           Dims shape = use.value()->type.shape.value_or(Dims());
           if (*axis < shape.size()) shape[*axis] = dimensionOf(concat.input(0), *axis);
           return shape != *concat.input(0)->shape();
         });
}

bool hasQuirk(const Node& node) {
  constexpr double kLargestHalf = 65504;
  const Value* x = node.input(0);
  switch (node.op()) {
    case Op::BatchNormalization:
      // In training it overwrites its statistics, whoever else reads them.
      return node.outputCount() > 1 &&
             !std::ranges::all_of(node.operands().subspan(3), [](const Use& use) {
               return use.value()->isConstant() && use.value()->hasOneUse();
             });
    case Op::Cast:
      // It may skip a Cast to float16, and with it the overflow.
      return node.output()->dtype() == DType::Float16 &&
             std::abs(scalarOf(x).value_or(0)) > kLargestHalf;
    case Op::Concat:
      // It does not check shapes against those of an empty part.
      return partsDoNotFit(node);
    case Op::Gemm:
    case Op::MatMul:
      // With nothing to sum, it ignores beta or leaves the result unwritten.
      return dimensionOf(x, node.intAttribute("transA", 0) != 0 ? 0 : -1) == 0;
    case Op::GRU:
    case Op::LSTM:
    case Op::RNN:
      // It reads past weights that do not fit.
      return dimensionOf(x, 2) != dimensionOf(node.input(1), 2);
    case Op::LogSoftmax:
      // In double, an infinite input gives a positive number.
      return x->dtype() == DType::Double;
    default:
      break;
  }
  if (!isReduction(node.op())) return false;
  // On an empty tensor it overlooks negative and absent axes.
  const Ints axes = listOperand(node, "axes", 1).value_or(Ints());
  return mayBeEmpty(x) && (axes.empty() || std::ranges::min(axes) < 0);
}

}  // namespace

bool departsFromSpecification(const std::string& model, const NamedTensors& feed) {
  const std::unique_ptr<Model> fixed = parseModel(model);
  for (Value* input : fixed->graph().inputs()) {
    if (!feed.contains(input->name)) continue;
    const Ints& dims = feed.at(input->name)->dims();
    input->declared->type.shape.emplace(dims.begin(), dims.end());
  }
  inferTypes(*fixed);
  bool departs = false;
  forEachNode(fixed->graph(), [&](const Node& node) { departs |= hasQuirk(node); });
  return departs;
}

}  // namespace onnxopt::testing
