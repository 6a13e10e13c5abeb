#include "passes/conv/convolution.h"

#include "ir/ops/operands.h"
#include "passes/framework/match.h"

namespace onnxopt::conv {

std::optional<Convolution> convolutionOf(const Node& node, Op op) {
  if (!node.is(op) || node.output() == nullptr || node.input(0)->dtype() != DType::Float ||
      readsMissingData(node)) {
    return std::nullopt;
  }
  const TensorPtr& weight = node.input(1)->constant();
  const TensorPtr bias = node.input(2) != nullptr ? node.input(2)->constant() : nullptr;
  const auto window = windowOf(node);
  if (weight == nullptr || weight->elementCount() == 0 || weight->dtype() != DType::Float ||
      (node.input(2) != nullptr && bias == nullptr) || !window || window->rank() == 0 ||
      weight->rank() != window->rank() + kFirstSpatialAxis || window->groups < 1 ||
      weight->dims()[0] % window->groups != 0) {
    return std::nullopt;
  }
  const Ints& dims = weight->dims();
  const int64_t filters = op == Op::Conv ? dims[0] : dims[1] * window->groups;
  const bool agrees =
      constantsOf(window->kernel) == Ints(dims.begin() + kFirstSpatialAxis, dims.end()) &&
      (bias == nullptr || bias->dims() == Ints{filters});
  return agrees ? std::optional(Convolution{node.input(0), weight, bias, *window}) : std::nullopt;
}

}  // namespace onnxopt::conv
