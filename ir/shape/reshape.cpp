#include "ir/shape/reshape.h"

#include <algorithm>

#include "ir/dim_expr.h"
#include "ir/ops/operands.h"

namespace onnxopt {
namespace {

struct Resolution {
  /// Unknown at the position of -1.
  Dims shape;
  std::optional<size_t> inferredAxis;
  Dims required;
};

/// Whether a 0 at `axis` can only fail: the input is then empty, and a copied dimension that is not
/// 0 would leave the output with elements.
bool copyingWouldFail(const Dims& target, size_t axis, const Dims& input) {
  for (size_t i = 0; i < target.size(); ++i) {
    if (i != axis && !target[i].isPositive()) return false;
  }
  return zeroImpliesZero(target[axis], product(input));
}

/// The dimension that an entry of the target gives where 0 means "copy", or unknown.
Dim sizeGivenBy(const Dims& target, size_t axis, const Dims* input) {
  const Dim entry = target[axis];
  if (entry.isPositive()) return entry;
  if (input == nullptr) return {};
  if (axis >= input->size()) return entry;
  if (entry == 0) return (*input)[axis];
  return zeroImpliesZero(entry, (*input)[axis]) || copyingWouldFail(target, axis, *input) ? entry
                                                                                          : Dim();
}

std::optional<Resolution> resolve(const Node& reshape) {
  const std::optional<Dims> target = contentsOf(reshape.input(1));
  if (!target) return std::nullopt;
  const Dims* input = reshape.input(0)->shape();
  const bool zeroCopies = reshape.intAttribute("allowzero", 0) == 0;
  Resolution result{.shape = Dims(target->size()), .inferredAxis = {}, .required = {}};
  for (size_t i = 0; i < target->size(); ++i) {
    const Dim entry = (*target)[i];
    if (entry == -1) {
      if (result.inferredAxis) return std::nullopt;
      result.inferredAxis = i;
    } else if (entry.isNonNegative()) {
      result.shape[i] = zeroCopies ? sizeGivenBy(*target, i, input) : entry;
      if (zeroCopies && input != nullptr && i >= input->size()) result.required.push_back(entry);
    }
  }
  return result;
}

Dim productWithout(Dims shape, size_t axis) {
  shape[axis] = 1;
  return product(shape);
}

/// Whether every consumer can divide by `size` to resolve a -1. See the fault `sum-as-divisor`.
bool isSafeDivisor(Dim size) {
  return size.isPositive() &&
         (size.isConstant() || (size.expr()->terms.size() == 1 && size.offset() == 0));
}

}  // namespace

std::optional<Dims> shapeOfReshape(const Node& reshape) {
  std::optional<Resolution> resolution = resolve(reshape);
  if (!resolution) return std::nullopt;
  Dims& shape = resolution->shape;
  const Dims* input = reshape.input(0)->shape();
  const auto unknown = std::ranges::find_if_not(shape, &Dim::isKnown);
  if (input == nullptr || unknown == shape.end()) return std::move(shape);

  // The element count settles one open dimension, unless the others may multiply to 0. With -1 that
  // case fails.
  const auto axis = static_cast<size_t>(unknown - shape.begin());
  const Dim others = productWithout(shape, axis);
  if (resolution->inferredAxis == axis || others.isPositive()) {
    *unknown = floorDiv(product(*input), others);
  }
  return std::move(shape);
}

std::optional<Ints> constantReshapeTarget(const Dims* input, const Dims& output) {
  Ints target;
  for (size_t i = 0; i < output.size(); ++i) {
    if (output[i].isConstant() && output[i].isPositive()) {
      target.push_back(output[i].offset());
    } else if (input != nullptr && i < input->size() && (*input)[i] == output[i]) {
      target.push_back(0);
    } else if (std::ranges::count(target, -1) == 0 && isSafeDivisor(productWithout(output, i))) {
      target.push_back(-1);
    } else {
      return std::nullopt;
    }
  }
  return target;
}

Dims nonZeroRequirementsOf(const Node& reshape) {
  std::optional<Resolution> resolution = resolve(reshape);
  if (!resolution) return {};
  // With allowzero, ONNX Runtime resolves a -1 beside a 0, and exporters rely on that.
  if (!resolution->inferredAxis || reshape.intAttribute("allowzero", 0) != 0)
    return std::move(resolution->required);
  return std::move(resolution->shape);
}

}  // namespace onnxopt
