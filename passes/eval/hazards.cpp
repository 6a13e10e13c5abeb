#include "passes/eval/hazards.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace onnxopt {
namespace {

/// Attributes that kernels divide by or loop over.
constexpr auto kCounts = std::to_array<std::string_view>(
    {"blocksize", "dilations", "group", "hidden_size", "kernel_shape", "kv_num_heads", "num_groups",
     "num_outputs", "output_height", "output_width", "pooled_shape", "q_num_heads", "size",
     "strides"});
constexpr int64_t kLargestCount = 1 << 24;

bool allWithin(const Ints& values, int64_t least, int64_t most) {
  return std::ranges::all_of(values,
                             [&](int64_t value) { return value >= least && value <= most; });
}

bool allWithin(const TensorPtr& tensor, double least, double most) {
  const auto values = tensor != nullptr ? tensor->toDoubles() : std::nullopt;
  return values && std::ranges::all_of(*values, [&](double x) { return x >= least && x <= most; });
}

bool isWildCount(const Attribute& attribute) {
  if (std::ranges::find(kCounts, attribute.name) == kCounts.end()) return false;
  if (const auto* one = std::get_if<int64_t>(&attribute.value)) {
    return *one < 1 || *one > kLargestCount;
  }
  const auto* many = std::get_if<Ints>(&attribute.value);
  return many != nullptr && (!allWithin(*many, 1, kLargestCount) ||
                             elementCountOf(*many).value_or(INT64_MAX) > kLargestCount);
}

/// The processor traps on x / 0, and on the least integer divided by -1.
bool divisionTraps(const Tensor& dividend, const Tensor& divisor) {
  if (isFloat(divisor.dtype())) return false;
  const auto divisors = divisor.toDoubles();
  if (!divisors || std::ranges::count(*divisors, 0) != 0) return true;
  if (std::ranges::count(*divisors, -1) == 0 || !isSignedInteger(dividend.dtype())) return false;
  const int64_t least = INT64_MIN >> (64 - bitWidth(dividend.dtype()));
  return std::ranges::count(*dividend.toInts(), least) != 0;
}

bool isEmpty(const TensorPtr& tensor) { return tensor != nullptr && tensor->elementCount() == 0; }

/// Many kernels divide by a dimension, so only those known not to may see an empty operand.
bool handlesEmptyOperands(const Call& call) {
  const Op op = call.node.op();
  if (isUnaryElementwise(op) || isBroadcasting(op)) return true;
  switch (op) {
    case op::Resize:
      return !isEmpty(call.inputs[0]);
    case op::ReduceMean:
      return !isEmpty(call.inputs[0]) || isFloat(call.inputs[0]->dtype());
    case op::CastLike:
    case op::Clip:
    case op::Concat:
    case op::ConstantOfShape:
    case op::Expand:
    case op::Flatten:
    case op::Gather:
    case op::NonZero:
    case op::Reshape:
    case op::Shape:
    case op::Size:
    case op::Slice:
    case op::Split:
    case op::Squeeze:
    case op::StringConcat:
    case op::StringSplit:
    case op::RegexFullMatch:
    case op::Transpose:
    case op::Trilu:
    case op::Unsqueeze:
      return true;
    default:
      return isReduction(op);
  }
}

/// Operands that a kernel trusts as indices, divisors or loop bounds.
bool hasWildOperand(const Call& call) {
  const std::span<const TensorPtr> inputs = call.inputs;
  switch (call.node.op()) {
    case op::Div:
    case op::Mod:
      return divisionTraps(*inputs[0], *inputs[1]);
    case op::STFT:
      return !allWithin(inputs[1], 1, kLargestCount);
    case op::Col2Im:
      return !allWithin(inputs[1], 1, kLargestCount) || !allWithin(inputs[2], 1, kLargestCount);
    case op::DFT:
      return call.input(1) != nullptr && !allWithin(inputs[1], 1, kLargestCount);
    case op::RoiAlign:
      return inputs[0]->rank() != 4 || !allWithin(inputs[1], -0x1p14, 0x1p14) ||
             !allWithin(inputs[2], 0, static_cast<double>(inputs[0]->dims()[0] - 1)) ||
             !(std::abs(call.node.floatAttribute("spatial_scale", 1)) <= 2) ||
             call.node.intAttribute("sampling_ratio", 0) > 256;
    case op::GridSample:
      return !allWithin(inputs[1], -0x1p14, 0x1p14);
    case op::MaxUnpool: {
      const auto dims = call.node.output() != nullptr && call.node.output()->shape() != nullptr
                            ? constantsOf(*call.node.output()->shape())
                            : std::nullopt;
      const int64_t count = dims ? elementCountOf(*dims).value_or(0) : 0;
      return !allWithin(inputs[1], 0, static_cast<double>(count - 1));
    }
    default:
      return false;
  }
}

}  // namespace

bool isHazardous(const Call& call) {
  return hasWildOperand(call) || std::ranges::any_of(call.node.attributes(), isWildCount) ||
         (std::ranges::any_of(call.inputs, isEmpty) && !handlesEmptyOperands(call));
}

}  // namespace onnxopt
