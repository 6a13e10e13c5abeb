#include "ir/tensor/movement.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <numeric>
#include <utility>

#include "ir/tensor/data_file.h"
#include "ir/tensor/strided_copy.h"

namespace onnxopt {
namespace {

bool isMovable(const TensorPtr& tensor) {
  return tensor != nullptr && !tensor->isMissing() && bitWidth(tensor->dtype()) != 0;
}

/// The bytes of an element while it is moved. Narrower elements are unpacked to a byte each.
int64_t widthOf(DType dtype) { return std::max(bitWidth(dtype) / 8, 1); }

/// Faulting in fresh memory 4 KiB at a time takes longer than transposing it. Only a hint.
void preferHugePages(void* start, size_t size) {
  constexpr size_t kHugePage = 2U << 20U;
  if (std::align(kHugePage, kHugePage, start, size) != nullptr) {
    ::madvise(start, size / kHugePage * kHugePage, MADV_HUGEPAGE);
  }
}

Bytes readBytes(const Tensor& tensor, uint64_t offset, uint64_t size) {
  const auto* range = std::get_if<Tensor::FileRange>(&tensor.storage());
  if (range == nullptr) return *tensor.bytes(offset, size);
  auto buffer = std::make_unique_for_overwrite<char[]>(size);
  preferHugePages(buffer.get(), size);
  range->file->read(range->offset + offset, {buffer.get(), size});
  return {std::move(buffer), size};
}

/// `count` elements from the `first`th on, at widthOf each.
Bytes readElements(const Tensor& tensor, int64_t first, int64_t count) {
  const int64_t bits = bitWidth(tensor.dtype());
  if (bits >= 8) return readBytes(tensor, first * bits / 8, count * bits / 8);
  const int64_t firstByte = first * bits / 8;
  const Bytes packed = *tensor.bytes(firstByte, ((((first + count) * bits) + 7) / 8) - firstByte);
  auto elements = std::make_unique_for_overwrite<char[]>(count);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t bit = (first + i) * bits;
    const int byte = packed.as<uint8_t>()[(bit / 8) - firstByte];
    elements[i] = static_cast<char>((byte >> (bit % 8)) & ((1 << bits) - 1));
  }
  return {std::move(elements), static_cast<size_t>(count)};
}

/// A tensor whose elements `fill` writes, at widthOf each. It is not called for an empty one.
template <typename Fill>
TensorPtr build(DType dtype, Ints dims, Fill fill) {
  const auto size = byteSizeOf(dtype, dims);
  if (!size) return nullptr;
  const size_t length = *elementCountOf(dims) * widthOf(dtype);
  std::string elements;
  elements.reserve(length);
  preferHugePages(elements.data(), length);
  elements.resize(length);
  if (!elements.empty()) fill(elements.data());
  const size_t bits = bitWidth(dtype);
  if (bits >= 8) return Tensor::fromBytes(dtype, std::move(dims), std::move(elements));
  std::string packed(*size, '\0');
  for (size_t i = 0; i < elements.size(); ++i) {
    char& byte = packed[i * bits / 8];
    byte = static_cast<char>(byte | (elements[i] << (i * bits % 8)));
  }
  return Tensor::fromBytes(dtype, std::move(dims), std::move(packed));
}

int64_t productOf(const Ints& dims, size_t begin, size_t end) {
  return std::accumulate(dims.begin() + begin, dims.begin() + end, int64_t{1}, std::multiplies());
}

Ints stridesOf(const Ints& dims) {
  Ints strides(dims.size());
  std::exclusive_scan(dims.rbegin(), dims.rend(), strides.rbegin(), int64_t{1}, std::multiplies());
  return strides;
}

/// The elements that a walk from element `origin` meets.
TensorPtr walk(const Tensor& tensor, int64_t origin, const std::vector<StridedAxis>& axes,
               unsigned threads) {
  Ints dims(axes.size());
  std::ranges::transform(axes, dims.begin(), &StridedAxis::size);
  return build(tensor.dtype(), std::move(dims), [&](char* target) {
    int64_t lowest = origin;
    int64_t highest = origin;
    for (const StridedAxis& axis : axes) {
      (axis.stride < 0 ? lowest : highest) += (axis.size - 1) * axis.stride;
    }
    const int64_t width = widthOf(tensor.dtype());
    const Bytes source = readElements(tensor, lowest, highest - lowest + 1);
    copyStrided(source.view().data() + ((origin - lowest) * width), axes, width, target, threads);
  });
}

bool fits(const Stride& stride, int64_t dimension) {
  if (stride.count <= 0) return stride.count == 0;
  int64_t last = 0;
  return !__builtin_mul_overflow(stride.count - 1, stride.step, &last) &&
         !__builtin_add_overflow(last, stride.first, &last) && std::min(stride.first, last) >= 0 &&
         std::max(stride.first, last) < dimension;
}

}  // namespace

TensorPtr transposed(const TensorPtr& tensor, std::span<const int64_t> permutation,
                     unsigned threads) {
  if (!isMovable(tensor)) return nullptr;
  Ints identity(tensor->rank());
  std::iota(identity.begin(), identity.end(), 0);
  if (!std::ranges::is_permutation(permutation, identity)) return nullptr;
  const Ints strides = stridesOf(tensor->dims());
  std::vector<StridedAxis> axes;
  for (const int64_t axis : permutation) axes.push_back({tensor->dims()[axis], strides[axis]});
  return walk(*tensor, 0, axes, threads);
}

TensorPtr concatenated(std::span<const TensorPtr> parts, size_t axis) {
  if (parts.empty() || !std::ranges::all_of(parts, isMovable)) return nullptr;
  const DType dtype = parts[0]->dtype();
  Ints dims = parts[0]->dims();
  if (axis >= dims.size()) return nullptr;
  int64_t length = 0;
  for (const TensorPtr& part : parts) {
    if (part->dtype() != dtype || part->rank() != dims.size()) return nullptr;
    dims[axis] = part->dims()[axis];
    if (dims != part->dims() || __builtin_add_overflow(length, dims[axis], &length)) return nullptr;
  }
  dims[axis] = length;
  return build(dtype, dims, [&](char* target) {
    const int64_t rows = productOf(dims, 0, axis);
    const int64_t rowBytes = productOf(dims, axis, dims.size()) * widthOf(dtype);
    for (const TensorPtr& part : parts) {
      if (part->elementCount() == 0) continue;
      const Bytes source = readElements(*part, 0, part->elementCount());
      const int64_t piece = std::ssize(source.view()) / rows;
      for (int64_t row = 0; row < rows; ++row) {
        std::memcpy(target + (row * rowBytes), source.view().data() + (row * piece), piece);
      }
      target += piece;
    }
  });
}

TensorPtr sliced(const TensorPtr& tensor, std::span<const Stride> strides, unsigned threads) {
  if (!isMovable(tensor) || strides.size() != tensor->rank()) return nullptr;
  const Ints distances = stridesOf(tensor->dims());
  std::vector<StridedAxis> axes;
  int64_t origin = 0;
  for (size_t axis = 0; axis < strides.size(); ++axis) {
    const Stride& stride = strides[axis];
    if (!fits(stride, tensor->dims()[axis])) return nullptr;
    if (stride.count > 0) origin += stride.first * distances[axis];
    axes.push_back({stride.count, stride.count > 1 ? stride.step * distances[axis] : 0});
  }
  return walk(*tensor, origin, axes, threads);
}

TensorPtr sliced(const TensorPtr& tensor, size_t axis, int64_t begin, int64_t end) {
  if (tensor == nullptr || axis >= tensor->rank() || begin < 0 || end < begin) return nullptr;
  std::vector<Stride> strides;
  for (const int64_t dimension : tensor->dims()) strides.push_back({.count = dimension});
  strides[axis] = {.first = begin, .count = end - begin};
  return sliced(tensor, strides);
}

TensorPtr gathered(const TensorPtr& tensor, size_t axis, std::span<const int64_t> indices) {
  if (!isMovable(tensor) || axis >= tensor->rank()) return nullptr;
  Ints dims = tensor->dims();
  const int64_t length = std::exchange(dims[axis], std::ssize(indices));
  if (std::ranges::any_of(indices, [&](int64_t i) { return i < -length || i >= length; })) {
    return nullptr;
  }
  return build(tensor->dtype(), dims, [&](char* target) {
    Ints positions(indices.begin(), indices.end());
    for (int64_t& position : positions) position += position < 0 ? length : 0;
    const auto [lowest, highest] = std::ranges::minmax(positions);
    const int64_t rows = productOf(dims, 0, axis);
    const int64_t inner = productOf(dims, axis + 1, dims.size());
    const int64_t piece = inner * widthOf(tensor->dtype());
    const Bytes source = readElements(*tensor, lowest * inner,
                                      (((rows - 1) * length) + highest - lowest + 1) * inner);
    for (int64_t row = 0; row < rows; ++row) {
      for (const int64_t position : positions) {
        std::memcpy(target, source.view().data() + (((row * length) + position - lowest) * piece),
                    piece);
        target += piece;
      }
    }
  });
}

TensorPtr expanded(const TensorPtr& tensor, const Ints& dims) {
  if (!isMovable(tensor) || broadcastDims(tensor->dims(), dims) != dims) return nullptr;
  if (tensor->dims() == dims) return tensor;
  Ints padded = tensor->dims();
  padded.insert(padded.begin(), dims.size() - padded.size(), 1);
  const Ints strides = stridesOf(padded);
  std::vector<StridedAxis> axes;
  axes.reserve(dims.size());
  for (size_t i = 0; i < dims.size(); ++i)
    axes.push_back({dims[i], padded[i] == 1 ? 0 : strides[i]});
  return walk(*tensor, 0, axes, 1);
}

std::optional<Ints> broadcastDims(const Ints& a, const Ints& b) {
  const Ints& shorter = a.size() < b.size() ? a : b;
  Ints dims = a.size() < b.size() ? b : a;
  auto dimension = dims.end() - std::ssize(shorter);
  for (const int64_t other : shorter) {
    if (*dimension == 1) *dimension = other;
    if (other != 1 && other != *dimension) return std::nullopt;
    ++dimension;
  }
  return dims;
}

}  // namespace onnxopt
