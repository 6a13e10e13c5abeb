#include "ir/ops/redefinitions.h"

#include <algorithm>
#include <array>

#include "ir/ops/operands.h"

namespace onnxopt {
namespace {

struct Redefinition {
  Op op;
  int64_t opset;
  bool (*affects)(const Node&);
};

constexpr std::string_view kCoordinates = "coordinate_transformation_mode";

bool always(const Node& /*node*/) { return true; }

bool lacksWideIndices(const Node& node) { return node.input(1)->dtype() != DType::Int64; }

/// Whether the attribute has one of `modes`, or may have, since it comes from a caller.
bool mayUse(const Node& node, std::string_view attribute,
            std::initializer_list<std::string_view> modes) {
  return node.attribute<AttributeReference>(attribute) != nullptr ||
         std::ranges::count(modes, node.stringAttribute(attribute, "")) > 0;
}

bool averages(const Node& scatter) { return mayUse(scatter, "reduction", {"mean"}); }

bool takesExtreme(const Node& scatter) { return mayUse(scatter, "reduction", {"max", "min"}); }

bool readsMask(const Node& dropout) {
  return dropout.output(1) != nullptr && !dropout.output(1)->isUnused();
}

bool hasScalePerAxis(const Node& node) {
  return node.input(1)->rank() != 0 && staticShapeOf(node.input(1)) != Ints{1};
}

// The default axis went from 1 to -1, and the axes behind it no longer count.
bool mayNotUseLastAxis(const Node& softmax) {
  const int64_t axis = softmax.intAttribute("axis", 1);
  return softmax.attribute<AttributeReference>("axis") != nullptr ||
         (axis != -1 && (axis < 0 || softmax.input(0)->rank() != static_cast<size_t>(axis) + 1));
}

bool lacksFloats(const Node& node) { return !isFloat(node.input(0)->dtype()); }

constexpr auto kRedefinitions = std::to_array<Redefinition>({
    {Op::BatchNormalization, 14, [](const Node& node) { return node.outputCount() > 1; }},
    {Op::CausalConvWithState, 29,
     [](const Node& node) { return node.findAttribute("dilation") != nullptr; }},
    // The default axis went from 1 to -2.
    {Op::DFT, 20, [](const Node& node) { return node.input(0)->rank() != 3; }},
    {Op::DequantizeLinear, 13, hasScalePerAxis},
    // The mask became bool, and then all true outside training.
    {Op::Dropout, 10, readsMask},
    {Op::Dropout, 12, readsMask},
    {Op::GatherND, 29, lacksWideIndices},
    // Its first factor may have any rank, and with beta = 0 a NaN in the addend no longer counts.
    {Op::Gemm, 29,
     [](const Node& node) {
       return node.input(0)->rank() != 2 ||
              (node.input(2) != nullptr && node.floatAttribute("beta", 1) == 0);
     }},
    {Op::GridSample, 20,
     [](const Node& node) {
       return mayUse(node, "mode", {"bilinear", "bicubic", "linear", "cubic"}) ||
              node.input(0)->rank() != 4;
     }},
    // The scale and the bias went from one for each group to one for each channel.
    {Op::GroupNormalization, 21, always},
    // Its default coefficients changed.
    {Op::HammingWindow, 29, always},
    {Op::Hardmax, 13, mayNotUseLastAxis},
    {Op::LinearAttention, 29,
     [](const Node& node) {
       return node.findAttribute("v_num_heads") != nullptr || node.outputCount() > 2;
     }},
    {Op::LogSoftmax, 13, mayNotUseLastAxis},
    {Op::MeanVarianceNormalization, 29,
     [](const Node& node) {
       const auto* axes = node.attribute<Ints>("axes");
       return node.findAttribute("epsilon") != nullptr || (axes != nullptr && axes->empty());
     }},
    // Floats may round the quotient down.
    {Op::Mod, 28,
     [](const Node& node) {
       return node.intAttribute("fmod", 0) == 0 && !isInteger(node.input(0)->dtype());
     }},
    {Op::Pad, 19, [](const Node& node) { return mayUse(node, "mode", {"wrap"}); }},
    {Op::QuantizeLinear, 13, hasScalePerAxis},
    {Op::ReduceLogSum, 28, lacksFloats},
    {Op::ReduceLogSumExp, 28, lacksFloats},
    // The second operand went from the scales to a region, and coordinates to half pixels.
    {Op::Resize, 11, always},
    {Op::Resize, 13,
     [](const Node& node) { return mayUse(node, kCoordinates, {"tf_half_pixel_for_nn"}); }},
    {Op::Resize, 19,
     [](const Node& node) { return mayUse(node, kCoordinates, {"half_pixel_symmetric"}); }},
    // The default went from output_half_pixel to half_pixel.
    {Op::RoiAlign, 16, [](const Node& node) { return !node.findAttribute(kCoordinates); }},
    // It lost its batch axis.
    {Op::Scan, 9, always},
    {Op::Scatter, 11, always},
    {Op::ScatterElements, 18, takesExtreme},
    {Op::ScatterElements, 29, averages},
    {Op::ScatterND, 18, takesExtreme},
    {Op::ScatterND, 29, [](const Node& node) { return averages(node) || lacksWideIndices(node); }},
    {Op::Softmax, 13, mayNotUseLastAxis},
    {Op::SpaceToDepth, 28, [](const Node& node) { return node.findAttribute("mode") != nullptr; }},
    // Equal parts began to need num_outputs.
    {Op::Split, 18, [](const Node& node) { return node.input(1) == nullptr; }},
    {Op::Upsample, 10, always},
});
static_assert(std::ranges::is_sorted(kRedefinitions, {}, &Redefinition::op));

}  // namespace

bool isRedefinedBetween(const Node& node, int64_t opset, int64_t otherOpset) {
  const auto liesBetween = [&](int64_t change) {
    return (opset < change) != (otherOpset < change);
  };
  const Op op = node.opName().op;
  if (firstOpset(op) > kNewestSchemaOpset) return liesBetween(firstOpset(op));
  return std::ranges::any_of(std::ranges::equal_range(kRedefinitions, op, {}, &Redefinition::op),
                             [&](const Redefinition& change) {
                               return liesBetween(change.opset) && change.affects(node);
                             });
}

}  // namespace onnxopt
