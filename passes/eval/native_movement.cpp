#include <algorithm>
#include <numeric>
#include <utility>

#include "ir/ops/operands.h"
#include "ir/tensor/movement.h"
#include "passes/eval/native.h"

namespace onnxopt {
namespace {

/// A list that is an attribute in older opsets and an input in newer ones. Absent if it is neither.
std::optional<Ints> listOf(const Call& call, std::string_view attribute, size_t input) {
  if (const Ints* list = call.node.attribute<Ints>(attribute)) return *list;
  const TensorPtr tensor = call.input(input);
  return tensor != nullptr ? tensor->toInts() : std::nullopt;
}

TensorPtr withDims(const TensorPtr& tensor, Ints dims) {
  if (elementCountOf(dims) != tensor->elementCount()) return nullptr;
  return tensor->reshaped(std::move(dims));
}

TensorPtr reshape(const Call& call) {
  const TensorPtr& data = call.inputs[0];
  auto dims = listOf(call, "shape", 1);
  if (!dims) return nullptr;
  if (call.node.intAttribute("allowzero", 0) == 0) {
    for (size_t i = 0; i < dims->size(); ++i) {
      if ((*dims)[i] != 0) continue;
      if (i >= data->rank()) return nullptr;
      (*dims)[i] = data->dims()[i];
    }
  }
  if (const auto open = std::ranges::find(*dims, -1); open != dims->end()) {
    *open = 1;
    const int64_t others = elementCountOf(*dims).value_or(0);
    if (others == 0) return nullptr;
    *open = data->elementCount() / others;
  }
  return withDims(data, *dims);
}

TensorPtr flatten(const Call& call) {
  const std::span<const int64_t> dims = call.inputs[0]->dims();
  int64_t axis = givenAxis(call.node);
  if (axis < 0) axis += std::ssize(dims);
  if (axis < 0 || axis > std::ssize(dims)) return nullptr;
  return withDims(call.inputs[0], {elementCountOf(dims.first(axis)).value_or(-1),
                                   elementCountOf(dims.subspan(axis)).value_or(-1)});
}

TensorPtr squeeze(const Call& call) {
  Ints dims = call.inputs[0]->dims();
  const auto given = listOf(call, "axes", 1);
  if (!given) {
    std::erase(dims, 1);
    return withDims(call.inputs[0], dims);
  }
  const auto axes = normalizeAxes(*given, dims.size());
  if (!axes || axes->empty()) return nullptr;
  for (const int64_t axis : *axes) {
    if (std::exchange(dims[axis], -1) != 1) return nullptr;
  }
  std::erase(dims, -1);
  return withDims(call.inputs[0], dims);
}

TensorPtr unsqueeze(const Call& call) {
  Ints dims = call.inputs[0]->dims();
  auto axes = listOf(call, "axes", 1);
  if (axes) axes = normalizeAxes(*axes, dims.size() + axes->size());
  if (!axes) return nullptr;
  std::ranges::sort(*axes);
  for (const int64_t axis : *axes) dims.insert(dims.begin() + axis, 1);
  return withDims(call.inputs[0], dims);
}

TensorPtr transpose(const Call& call) {
  Ints reversed(call.inputs[0]->rank());
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  const Ints* given = call.node.attribute<Ints>("perm");
  return transposed(call.inputs[0], given != nullptr ? *given : reversed, call.threads);
}

TensorPtr concat(const Call& call) {
  const auto axis = normalizeAxis(givenAxis(call.node), call.inputs[0]->rank());
  uint64_t size = 0;
  for (const TensorPtr& part : call.inputs) size += part != nullptr ? part->byteSize() : 0;
  return axis && size <= call.mostBytes ? concatenated(call.inputs, *axis) : nullptr;
}

/// Absent for a step of 0, and where ONNX Runtime departs from the specification.
std::optional<Stride> strideOf(int64_t start, int64_t end, int64_t step, int64_t dimension) {
  if (step == 0 || (step < 0 && (end == INT32_MAX || end == INT64_MAX))) return std::nullopt;
  if (dimension == 0) return Stride{};
  if (start < 0) start += dimension;
  if (end < 0) end += dimension;
  if (step > 0) {
    start = std::clamp<int64_t>(start, 0, dimension);
    end = std::clamp<int64_t>(end, 0, dimension);
    return Stride{start, end > start ? ((end - start - 1) / step) + 1 : 0, step};
  }
  start = std::clamp<int64_t>(start, 0, dimension - 1);
  end = std::clamp<int64_t>(end, -1, dimension - 1);
  return Stride{start, end < start ? 1 - ((start - end - 1) / step) : 0, step};
}

TensorPtr slice(const Call& call) {
  const TensorPtr& data = call.inputs[0];
  const auto starts = listOf(call, "starts", 1);
  const auto ends = listOf(call, "ends", 2);
  if (!starts || !ends) return nullptr;
  const size_t count = starts->size();
  Ints leading(count);
  std::iota(leading.begin(), leading.end(), 0);
  const auto axes = normalizeAxes(listOf(call, "axes", 3).value_or(leading), data->rank());
  const Ints steps = listOf(call, "steps", 4).value_or(Ints(count, 1));
  if (!axes || axes->size() != count || ends->size() != count || steps.size() != count) {
    return nullptr;
  }
  std::vector<Stride> strides;
  for (const int64_t dimension : data->dims()) strides.push_back({.count = dimension});
  for (size_t i = 0; i < count; ++i) {
    const auto stride = strideOf((*starts)[i], (*ends)[i], steps[i], data->dims()[(*axes)[i]]);
    if (!stride) return nullptr;
    strides[(*axes)[i]] = *stride;
  }
  return sliced(data, strides, call.threads);
}

std::optional<Tensors> split(const Call& call) {
  const TensorPtr& data = call.inputs[0];
  const auto axis = normalizeAxis(givenAxis(call.node), data->rank());
  const auto count = static_cast<int64_t>(call.node.outputCount());
  if (!axis || count == 0) return std::nullopt;
  Ints sizes = listOf(call, "split", 1).value_or(Ints());
  if (sizes.empty()) {
    const int64_t length = data->dims()[*axis];
    const bool even = length % count == 0;
    if (!even && call.node.intAttribute("num_outputs", 0) != count) return std::nullopt;
    sizes.assign(count, (length / count) + (even ? 0 : 1));
    sizes.back() = length - (sizes.front() * (count - 1));
  }
  return std::ssize(sizes) == count ? splitInto(data, *axis, sizes) : std::nullopt;
}

TensorPtr gather(const Call& call) {
  const TensorPtr& data = call.inputs[0];
  const auto axis = normalizeAxis(givenAxis(call.node), data->rank());
  const auto indices = call.inputs[1]->toInts();
  if (!axis || !indices) return nullptr;
  Ints dims = data->dims();
  const Ints& inserted = call.inputs[1]->dims();
  dims.insert(dims.erase(dims.begin() + *axis), inserted.begin(), inserted.end());
  if (!call.allows(data->dtype(), dims)) return nullptr;
  const TensorPtr rows = gathered(data, *axis, *indices);
  return rows == nullptr || rows->dims() == dims ? rows : rows->reshaped(dims);
}

TensorPtr expand(const Call& call, const TensorPtr& data, const TensorPtr& shape) {
  auto dims = shape->toInts();
  if (dims) dims = broadcastDims(data->dims(), *dims);
  return dims && call.allows(data->dtype(), *dims) ? expanded(data, *dims) : nullptr;
}

TensorPtr constantOfShape(const Call& call) {
  const auto* value = call.node.attribute<TensorPtr>("value");
  const TensorPtr fill = value != nullptr ? withDims(*value, {}) : Tensor::scalar(DType::Float, 0);
  return fill != nullptr ? expand(call, fill, call.inputs[0]) : nullptr;
}

// Tiling [a, b] by [m, n] is expanding [1, a, 1, b] to [m, a, n, b].
TensorPtr tile(const Call& call) {
  const TensorPtr& data = call.inputs[0];
  const auto repeats = call.inputs[1]->toInts();
  if (call.inputs.size() != 2 || !repeats || repeats->size() != data->rank()) return nullptr;
  Ints spread;
  Ints repeated;
  for (size_t i = 0; i < data->rank(); ++i) {
    spread.insert(spread.end(), {1, data->dims()[i]});
    repeated.insert(repeated.end(), {(*repeats)[i], data->dims()[i]});
  }
  if (!call.allows(data->dtype(), repeated)) return nullptr;
  Ints dims = data->dims();
  std::ranges::transform(dims, *repeats, dims.begin(), std::multiplies());
  return expanded(data->reshaped(spread), repeated)->reshaped(dims);
}

TensorPtr move(const Call& call) {
  switch (call.node.op()) {
    case Op::Identity:
      return call.inputs[0];
    case Op::Shape:
    case Op::Size:
      return shapeOrSizeOf(call.node, call.inputs[0]->dims());
    case Op::Reshape:
      return reshape(call);
    case Op::Flatten:
      return flatten(call);
    case Op::Squeeze:
      return squeeze(call);
    case Op::Unsqueeze:
      return unsqueeze(call);
    case Op::Transpose:
      return transpose(call);
    case Op::Concat:
      return concat(call);
    case Op::Slice:
      return slice(call);
    case Op::Gather:
      return gather(call);
    case Op::Expand:
      return expand(call, call.inputs[0], call.inputs[1]);
    case Op::ConstantOfShape:
      return constantOfShape(call);
    case Op::Tile:
      return tile(call);
    default:
      return nullptr;
  }
}

}  // namespace

std::optional<Tensors> evaluateMovement(const Call& call) {
  if (call.node.is(Op::Split)) return split(call);
  TensorPtr result = move(call);
  if (result == nullptr) return std::nullopt;
  return Tensors{std::move(result)};
}

TensorPtr shapeOrSizeOf(const Node& node, const Ints& dims) {
  if (node.is(Op::Size)) {
    const auto count = elementCountOf(dims);
    return count ? Tensor::fromInts(DType::Int64, {}, {&*count, 1}) : nullptr;
  }
  const auto range = strideOf(node.intAttribute("start", 0), node.intAttribute("end", INT64_MAX), 1,
                              std::ssize(dims));
  return Tensor::list(std::span(dims).subspan(range->first, range->count));
}

std::optional<Tensors> splitInto(const TensorPtr& tensor, size_t axis, const Ints& sizes) {
  const int64_t length = tensor->dims()[axis];
  Tensors pieces;
  int64_t begin = 0;
  for (const int64_t size : sizes) {
    if (size < 0 || size > length - begin) return std::nullopt;
    if (pieces.emplace_back(sliced(tensor, axis, begin, begin + size)) == nullptr) {
      return std::nullopt;
    }
    begin += size;
  }
  return begin == length ? std::optional(std::move(pieces)) : std::nullopt;
}

}  // namespace onnxopt
