#include "ir/shape/contrib_shapes.h"

#include <algorithm>

#include "ir/ops/operands.h"
#include "ir/shape/window_shapes.h"

namespace onnxopt {
namespace {

Type typeOf(const Value* value) { return value != nullptr ? value->type : Type(); }

/// `type` with dimension `axis`, counted from the end if negative, replaced by `size`.
Type resized(Type type, int64_t axis, Dim size) {
  const auto index = type.shape ? normalizeAxis(axis, type.shape->size()) : std::nullopt;
  if (!index) return {.dtype = type.dtype};
  (*type.shape)[*index] = size;
  return type;
}

Dim sizeIn(const Node& node, std::string_view attribute) {
  const int64_t size = node.intAttribute(attribute, 0);
  return size > 0 ? Dim(size) : Dim();
}

std::optional<Dims> broadcastOf(const Node& node, std::initializer_list<size_t> operands) {
  Dims shape;
  for (const size_t index : operands) {
    const Type type = typeOf(node.input(index));
    if (!type.shape) return std::nullopt;
    shape = broadcastShapes(shape, *type.shape);
  }
  return shape;
}

std::optional<Dims> shapeOfFusedMatMul(const Node& node) {
  if (node.intAttribute("transBatchA", 0) != 0 || node.intAttribute("transBatchB", 0) != 0)
    return std::nullopt;
  const auto factor = [&](size_t index, std::string_view transposes) {
    std::optional<Dims> shape = node.input(index)->type.shape;
    if (shape && shape->size() >= 2 && node.intAttribute(transposes, 0) != 0)
      std::iter_swap(shape->end() - 1, shape->end() - 2);
    return shape;
  };
  return shapeOfMatMul(factor(0, "transA"), factor(1, "transB"));
}

/// After the scale and zero point of the result come those of each part.
Type typeOfQLinearConcat(const Node& node) {
  const Type first = node.input(2)->type;
  const int64_t axis = givenAxis(node);
  Dim total = 0;
  for (size_t i = 2; i < node.inputCount(); i += 3)
    total = total + dimensionOf(node.input(i), axis);
  return resized(first, axis, total);
}

Type typeOfGatherBlockQuantized(const Node& node) {
  Type type{node.input(2)->dtype(), node.input(0)->type.shape};
  const Dims* indices = node.input(1)->shape();
  const auto axis = type.shape
                        ? normalizeAxis(node.intAttribute("gather_axis", 0), type.shape->size())
                        : std::nullopt;
  if (!axis || indices == nullptr) return {.dtype = type.dtype};
  // Bytes hold several elements each, along the last axis.
  if (node.input(0)->dtype() == DType::UInt8)
    type.shape->back() = type.shape->back() * floorDiv(8, node.intAttribute("bits", 4));
  type.shape->insert(type.shape->erase(type.shape->begin() + *axis), indices->begin(),
                     indices->end());
  return type;
}

/// Attention and QAttention, whose weight holds the queries', keys' and values' side by side.
Dim valueWidthOf(const Node& attention) {
  const auto* widths = attention.attribute<Ints>("qkv_hidden_sizes");
  if (widths == nullptr) return floorDiv(dimensionOf(attention.input(1), 1), 3);
  return widths->size() == 3 ? Dim(widths->back()) : Dim();
}

Type typeOfMultiHeadAttention(const Node& node) {
  const Value* query = node.input(0);
  const Value* value = node.input(2);
  Dim width;
  if (value != nullptr && value->rank() == 3) width = dimensionOf(value, 2);
  if (value != nullptr && value->rank() == 4) width = dimensionOf(value, 1) * dimensionOf(value, 3);
  return {query->dtype(), Dims{dimensionOf(query, 0), dimensionOf(query, 1), width}};
}

Type typeOfGroupQueryAttention(const Node& node) {
  const Type& query = node.input(0)->type;
  if (node.input(1) != nullptr) return query;
  const Dim heads = sizeIn(node, "num_heads");
  const Dim packedHeads = heads + (2 * sizeIn(node, "kv_num_heads"));
  return resized(query, 2, floorDiv(dimensionOf(node.input(0), 2), packedHeads) * heads);
}

std::optional<Type> firstContribOutput(const Node& node) {
  using enum Op;
  const Type& x = node.input(0)->type;
  const auto dtypeAt = [&](size_t index) { return typeOf(node.input(index)).dtype; };
  const auto product = [&] { return shapeOfMatMul(x.shape, node.input(1)->type.shape); };
  const bool channelsFirst = node.intAttribute("channels_last", 0) == 0;
  switch (node.opName().op) {
    case ContribAttention:
      return resized(x, 2, valueWidthOf(node));
    case ContribQAttention:
      return resized({dtypeAt(2), x.shape}, 2, valueWidthOf(node));
    case ContribMultiHeadAttention:
      return typeOfMultiHeadAttention(node);
    case ContribGroupQueryAttention:
      return typeOfGroupQueryAttention(node);
    case ContribEmbedLayerNormalization:
    case ContribQEmbedLayerNormalization:
      return Type{node.opName().op == ContribEmbedLayerNormalization ? dtypeAt(2) : DType::Float,
                  Dims{dimensionOf(node.input(0), 0), dimensionOf(node.input(0), 1),
                       dimensionOf(node.input(2), 1)}};
    case ContribBiasSplitGelu:
      return resized(x, -1, floorDiv(dimensionOf(node.input(0), -1), 2));
    case ContribDequantizeLinear:
      return Type{dtypeAt(1), x.shape};
    case ContribQuantizeLinear:
      return Type{node.input(2) != nullptr ? dtypeAt(2) : DType::UInt8, x.shape};
    case ContribDynamicQuantizeMatMul:
    case ContribGemmFastGelu:
      return Type{x.dtype, product()};
    case ContribMatMulIntegerToFloat:
      return Type{dtypeAt(2), product()};
    case ContribMatMulBnb4:
      if (node.intAttribute("transB", 1) == 0) return std::nullopt;
      [[fallthrough]];
    case ContribMatMulNBits:
      return resized(x, -1, sizeIn(node, "N"));
    case ContribFusedMatMul:
      return Type{x.dtype, shapeOfFusedMatMul(node)};
    case ContribFusedGemm:
      return Type{x.dtype, shapeOfGemm(node)};
    case ContribQGemm:
      return Type{node.input(8) != nullptr ? dtypeAt(8) : DType::Float, shapeOfGemm(node)};
    case ContribFusedConv:
      return Type{x.dtype, shapeOfConv(node, node.input(1))};
    case ContribGatherBlockQuantized:
      return typeOfGatherBlockQuantized(node);
    case ContribQLinearAdd:
    case ContribQLinearMul:
      return Type{x.dtype, broadcastOf(node, {0, 3})};
    case ContribQLinearWhere:
      return Type{dtypeAt(1), broadcastOf(node, {0, 1, 4})};
    case ContribQLinearConcat:
      return typeOfQLinearConcat(node);
    case ContribQLinearAveragePool:
      return Type{x.dtype, channelsFirst ? shapeOfPool(node) : std::nullopt};
    case ContribQLinearGlobalAveragePool:
      return Type{x.dtype, channelsFirst ? shapeOfGlobalPool(node) : std::nullopt};
    default:
      return keepsType(node.opName().op) ? std::optional(x) : std::nullopt;
  }
}

/// Unknown for statistics and caches, which nothing but the caller reads.
Type furtherContribOutput(const Node& node, size_t index, const Type& first) {
  using enum Op;
  switch (node.opName().op) {
    case ContribEmbedLayerNormalization:
    case ContribQEmbedLayerNormalization:
      return index == 1 ? Type{DType::Int32, Dims{dimensionOf(node.input(0), 0)}} : first;
    case ContribSkipGroupNorm:
      return first;
    case ContribSkipLayerNormalization:
    case ContribSkipSimplifiedLayerNormalization:
      return index == 3 ? first : Type();
    default:
      return {};
  }
}

}  // namespace

bool inferContrib(const Node& node, OutputTypes& outputs) {
  std::optional<Type> first = firstContribOutput(node);
  if (!first) return false;
  for (size_t i = 1; i < outputs.size(); ++i) outputs[i] = furtherContribOutput(node, i, *first);
  outputs[0] = std::move(*first);
  return true;
}

}  // namespace onnxopt
