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
    case Op::Resize:
      return !isEmpty(call.inputs[0]);
    case Op::ReduceMean:
      return !isEmpty(call.inputs[0]) || isFloat(call.inputs[0]->dtype());
    case Op::CastLike:
    case Op::Clip:
    case Op::Concat:
    case Op::ConstantOfShape:
    case Op::Expand:
    case Op::Flatten:
    case Op::Gather:
    case Op::NonZero:
    case Op::Reshape:
    case Op::Shape:
    case Op::Size:
    case Op::Slice:
    case Op::Split:
    case Op::Squeeze:
    case Op::StringConcat:
    case Op::StringSplit:
    case Op::RegexFullMatch:
    case Op::Transpose:
    case Op::Trilu:
    case Op::Unsqueeze:
      return true;
    default:
      return isReduction(op);
  }
}

/// Operands that a kernel trusts as indices, divisors or loop bounds.
bool hasWildOperand(const Call& call) {
  const std::span<const TensorPtr> inputs = call.inputs;
  switch (call.node.op()) {
    case Op::Div:
    case Op::Mod:
      return divisionTraps(*inputs[0], *inputs[1]);
    case Op::STFT:
      return !allWithin(inputs[1], 1, kLargestCount) ||
             (call.input(2) == nullptr && call.input(3) == nullptr) ||
             (call.input(3) != nullptr && !allWithin(inputs[3], 1, kLargestCount));
    case Op::Trilu:
      return call.input(1) != nullptr && !allWithin(inputs[1], -kLargestCount, kLargestCount);
    case Op::Col2Im:
      return !allWithin(inputs[1], 1, kLargestCount) || !allWithin(inputs[2], 1, kLargestCount);
    case Op::DFT:
      return call.input(1) != nullptr && !allWithin(inputs[1], 1, kLargestCount);
    case Op::RoiAlign:
      return inputs[0]->rank() != 4 || !allWithin(inputs[1], -0x1p14, 0x1p14) ||
             !allWithin(inputs[2], 0, static_cast<double>(inputs[0]->dims()[0] - 1)) ||
             !(std::abs(call.node.floatAttribute("spatial_scale", 1)) <= 2) ||
             call.node.intAttribute("sampling_ratio", 0) > 256;
    case Op::GridSample:
      return !allWithin(inputs[1], -0x1p14, 0x1p14);
    case Op::MaxUnpool: {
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

/// Shapes that the runtime's inference lets pass, and its kernels do not survive.
bool hasWildShape(const Call& call) {
  const auto isNoList = [&](size_t index) {
    return call.input(index) != nullptr && call.inputs[index]->rank() != 1;
  };
  if (isReduction(call.node.op())) return isNoList(1);
  switch (call.node.op()) {
    case Op::AffineGrid:
      return isNoList(1);
    case Op::STFT:
      return isNoList(2) || call.inputs[0]->rank() < 2;
    case Op::Resize:
    case Op::Upsample:
      return isNoList(1) || isNoList(2) || isNoList(3);
    case Op::Col2Im:
      return isNoList(1) || call.inputs[1]->dims() != call.inputs[2]->dims();
    case Op::GRU:
    case Op::LSTM:
    case Op::RNN:
      return std::ranges::any_of(call.inputs.first(3),
                                 [](const TensorPtr& x) { return x->rank() != 3; });
    case Op::GatherND: {
      const Ints& data = call.inputs[0]->dims();
      const Ints& indices = call.inputs[1]->dims();
      const int64_t batch = call.node.intAttribute("batch_dims", 0);
      return batch < 0 || batch >= std::ssize(data) || batch >= std::ssize(indices) ||
             !std::equal(data.begin(), data.begin() + batch, indices.begin());
    }
    default:
      return false;
  }
}

/// TreeEnsemble names nodes and leaves by their positions in its attributes, which nothing checks.
bool hasWildTree(const Node& node) {
  const auto list = [&](const std::string& name) {
    const Ints* values = node.attribute<Ints>(name);
    return values != nullptr ? *values : Ints();
  };
  const int64_t nodes = std::ssize(list("nodes_featureids"));
  const int64_t leaves = std::ssize(list("leaf_targetids"));
  for (const std::string side : {"nodes_true", "nodes_false"}) {
    const Ints children = list(side + "nodeids");
    const Ints isLeaf = list(side + "leafs");
    if (std::ssize(children) != nodes || std::ssize(isLeaf) != nodes) return true;
    for (int64_t i = 0; i < nodes; ++i) {
      // A child that comes after its parent closes no cycle.
      const bool leaf = isLeaf[i] != 0;
      if (children[i] < (leaf ? 0 : i + 1) || children[i] >= (leaf ? leaves : nodes)) return true;
    }
  }
  return !allWithin(list("tree_roots"), 0, nodes - 1) ||
         !allWithin(list("leaf_targetids"), 0, node.intAttribute("n_targets", 1) - 1);
}

}  // namespace

bool isHazardous(const Call& call) {
  if (call.node.opName().type == "TreeEnsemble" && hasWildTree(call.node)) return true;
  return hasWildShape(call) || hasWildOperand(call) ||
         std::ranges::any_of(call.node.attributes(), isWildCount) ||
         (std::ranges::any_of(call.inputs, isEmpty) && !handlesEmptyOperands(call));
}

}  // namespace onnxopt
