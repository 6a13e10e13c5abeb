#include "ir/ops/redefinitions.h"

#include <algorithm>
#include <array>

namespace onnxopt {
namespace {

struct Redefinition {
  Op op;
  int64_t opset;
  bool (*affects)(const Node&);
};

bool always(const Node& /*node*/) { return true; }

bool lacksWideIndices(const Node& node) { return node.input(1)->dtype() != DType::Int64; }

bool averages(const Node& scatter) { return scatter.stringAttribute("reduction", "") == "mean"; }

bool lacksFloats(const Node& node) { return !isFloat(node.input(0)->dtype()); }

constexpr auto kRedefinitions = std::to_array<Redefinition>({
    {Op::CausalConvWithState, 29,
     [](const Node& node) { return node.findAttribute("dilation") != nullptr; }},
    {Op::GatherND, 29, lacksWideIndices},
    // Its first factor may have any rank, and with beta = 0 a NaN in the addend no longer counts.
    {Op::Gemm, 29,
     [](const Node& node) {
       return node.input(0)->rank() != 2 ||
              (node.input(2) != nullptr && node.floatAttribute("beta", 1) == 0);
     }},
    // Its default coefficients changed.
    {Op::HammingWindow, 29, always},
    {Op::LinearAttention, 29,
     [](const Node& node) {
       return node.findAttribute("v_num_heads") != nullptr || node.outputCount() > 2;
     }},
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
    {Op::ReduceLogSum, 28, lacksFloats},
    {Op::ReduceLogSumExp, 28, lacksFloats},
    {Op::ScatterElements, 29, averages},
    {Op::ScatterND, 29, [](const Node& node) { return averages(node) || lacksWideIndices(node); }},
    {Op::SpaceToDepth, 28, [](const Node& node) { return node.findAttribute("mode") != nullptr; }},
});

}  // namespace

bool isRedefinedBetween(const Node& node, int64_t opset, int64_t otherOpset) {
  if (std::max(opset, otherOpset) <= kNewestSchemaOpset) return false;
  const auto liesBetween = [&](int64_t change) {
    return (opset < change) != (otherOpset < change);
  };
  const Op op = node.opName().op;
  if (firstOpset(op) > kNewestSchemaOpset) return liesBetween(firstOpset(op));
  const auto* change = std::ranges::find(kRedefinitions, op, &Redefinition::op);
  return change != kRedefinitions.end() && liesBetween(change->opset) && change->affects(node);
}

}  // namespace onnxopt
