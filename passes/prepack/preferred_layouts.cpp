#include "passes/prepack/preferred_layouts.h"

#include <array>
#include <cmath>

namespace onnxopt::prepack {
namespace {

std::optional<Layout> transposedIf(const Node& node, std::string_view flag) {
  if (node.intAttribute(flag, 0) == 0) return std::nullopt;
  return Layout{.permutation = {1, 0}, .attribute = flag};
}

std::optional<Layout> scaledBy(const Node& node, std::string_view attribute) {
  // A factor of 0 lets a runtime skip the operand, NaNs and all.
  const float factor = node.floatAttribute(attribute, 1);
  if (factor == 1 || !std::isnormal(factor)) return std::nullopt;
  return Layout{.factor = factor, .attribute = attribute};
}

constexpr auto kPreferredLayouts = std::to_array<PreferredLayout>({
    {Op::Gemm, 1, [](const Node& gemm) { return transposedIf(gemm, "transB"); }},
    {Op::Gemm, 0, [](const Node& gemm) { return transposedIf(gemm, "transA"); }},
    {Op::Gemm, 1, [](const Node& gemm) { return scaledBy(gemm, "alpha"); }},
    {Op::Gemm, 0, [](const Node& gemm) { return scaledBy(gemm, "alpha"); }},
    {Op::Gemm, 2, [](const Node& gemm) { return scaledBy(gemm, "beta"); }},
});

}  // namespace

std::span<const PreferredLayout> preferredLayouts() { return kPreferredLayouts; }

}  // namespace onnxopt::prepack
