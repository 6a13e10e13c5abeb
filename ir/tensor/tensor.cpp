#include "ir/tensor/tensor.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <stdexcept>

#include "ir/tensor/data_file.h"
#include "ir/tensor/half.h"

namespace onnxopt {
namespace {

static_assert(std::endian::native == std::endian::little, "raw_data is little-endian");

/// Calls `visit` with a zero of the C++ type that stores `dtype`. Returns whether there is one.
template <typename Visit>
bool withIntegerType(DType dtype, Visit visit) {
  switch (dtype) {
    case DType::Bool:
    case DType::UInt8:
      visit(uint8_t{});
      return true;
    case DType::Int8:
      visit(int8_t{});
      return true;
    case DType::UInt16:
      visit(uint16_t{});
      return true;
    case DType::Int16:
      visit(int16_t{});
      return true;
    case DType::UInt32:
      visit(uint32_t{});
      return true;
    case DType::Int32:
      visit(int32_t{});
      return true;
    case DType::UInt64:
      visit(uint64_t{});
      return true;
    case DType::Int64:
      visit(int64_t{});
      return true;
    default:
      return false;
  }
}

template <typename Visit>
bool withFloatType(DType dtype, Visit visit) {
  switch (dtype) {
    case DType::Float:
      visit(float{});
      return true;
    case DType::Double:
      visit(double{});
      return true;
    case DType::Float16:
      visit(Half{});
      return true;
    case DType::BFloat16:
      visit(BrainHalf{});
      return true;
    default:
      return false;
  }
}

template <typename To, typename From>
std::string encode(std::span<const From> values) {
  std::string bytes(values.size() * sizeof(To), '\0');
  for (size_t i = 0; i < values.size(); ++i) {
    const auto element = static_cast<To>(values[i]);
    std::memcpy(&bytes[i * sizeof(To)], &element, sizeof(To));
  }
  return bytes;
}

template <typename To, typename From>
std::vector<To> convert(std::span<const From> values) {
  std::vector<To> result(values.size());
  std::ranges::transform(values, result.begin(), [](From value) { return static_cast<To>(value); });
  return result;
}

std::optional<std::vector<double>> decodeDoubles(DType dtype, const Bytes& bytes) {
  std::optional<std::vector<double>> result;
  const auto decode = [&]<typename T>(T) { result = convert<double>(bytes.as<T>()); };
  if (!withFloatType(dtype, decode)) withIntegerType(dtype, decode);
  return result;
}

/// Calls `accept(offset, size)` on consecutive pieces of `total` bytes until it returns false.
/// The first piece is small, because a search for a difference nearly always ends there.
template <typename Accept>
bool allPieces(uint64_t total, Accept accept) {
  constexpr uint64_t kFirstPiece = 256;
  constexpr uint64_t kLaterPieces = 1U << 20U;
  for (uint64_t offset = 0; offset < total;) {
    const uint64_t size = std::min(offset == 0 ? kFirstPiece : kLaterPieces, total - offset);
    if (!accept(offset, size)) return false;
    offset += size;
  }
  return true;
}

}  // namespace

Tensor::Tensor(DType dtype, Ints dims, Storage storage,
               std::shared_ptr<const ExternalReference> reference, std::string extras)
    : dtype_(dtype),
      dims_(std::move(dims)),
      elementCount_(elementCountOf(dims_).value_or(0)),
      storage_(std::move(storage)),
      reference_(std::move(reference)),
      extras_(std::move(extras)) {}

TensorPtr Tensor::fromBytes(DType dtype, Ints dims, std::string bytes) {
  if (byteSizeOf(dtype, dims) != bytes.size()) throw std::logic_error("bytes do not fit the dims");
  return std::make_shared<const Tensor>(dtype, std::move(dims), std::move(bytes));
}

TensorPtr Tensor::fromStrings(Ints dims, std::vector<std::string> strings) {
  return std::make_shared<const Tensor>(DType::String, std::move(dims), std::move(strings));
}

TensorPtr Tensor::fromInts(DType dtype, Ints dims, std::span<const int64_t> values) {
  std::string bytes;
  withIntegerType(dtype, [&]<typename T>(T) { bytes = encode<T>(values); });
  return fromBytes(dtype, std::move(dims), std::move(bytes));
}

TensorPtr Tensor::fromDoubles(DType dtype, Ints dims, std::span<const double> values) {
  std::string bytes;
  withFloatType(dtype, [&]<typename T>(T) { bytes = encode<T>(values); });
  return fromBytes(dtype, std::move(dims), std::move(bytes));
}

TensorPtr Tensor::list(std::span<const int64_t> values) {
  return fromInts(DType::Int64, {std::ssize(values)}, values);
}

TensorPtr Tensor::scalar(DType dtype, double value) {
  if (isFloat(dtype)) return fromDoubles(dtype, {}, {&value, 1});
  const auto whole = static_cast<int64_t>(value);
  return fromInts(dtype, {}, {&whole, 1});
}

uint64_t Tensor::byteSize() const {
  if (const auto* owned = std::get_if<std::string>(&storage_)) return owned->size();
  if (const auto* range = std::get_if<FileRange>(&storage_)) return range->size;
  if (isMissing()) return byteSizeOf(dtype_, dims_).value_or(0);
  uint64_t total = 0;
  for (const std::string& text : *strings()) total += text.size() + 2;  // tag and length
  return total;
}

std::optional<Bytes> Tensor::bytes(uint64_t offset, uint64_t size) const {
  if (const auto* owned = std::get_if<std::string>(&storage_)) {
    return Bytes(std::string_view(*owned).substr(offset, size));
  }
  const auto* range = std::get_if<FileRange>(&storage_);
  if (range == nullptr) return std::nullopt;
  auto buffer = std::make_unique_for_overwrite<char[]>(size);
  range->file->read(range->offset + offset, {buffer.get(), size});
  return Bytes(std::move(buffer), size);
}

const std::vector<std::string>* Tensor::strings() const {
  return std::get_if<std::vector<std::string>>(&storage_);
}

std::optional<Ints> Tensor::toInts() const {
  std::optional<Ints> result;
  withIntegerType(dtype_, [&]<typename T>(T) {
    if (const auto data = bytes()) result = convert<int64_t>(data->as<T>());
  });
  const bool wrapped = result && dtype_ == DType::UInt64 &&
                       std::ranges::any_of(*result, [](int64_t value) { return value < 0; });
  if (wrapped) return std::nullopt;
  return result;
}

std::optional<std::vector<double>> Tensor::toDoubles() const {
  const auto data = bytes();
  return data ? decodeDoubles(dtype_, *data) : std::nullopt;
}

std::optional<double> Tensor::uniformValue() const {
  const auto width = static_cast<uint64_t>(bitWidth(dtype_) / 8);
  if (elementCount_ == 0 || width == 0) return std::nullopt;
  const auto first = bytes(0, width);
  const auto decoded = first ? decodeDoubles(dtype_, *first) : std::nullopt;
  if (!first || !decoded) return std::nullopt;
  constexpr double kFirstInexactInteger = 0x1p53;
  if (isInteger(dtype_) && std::abs(decoded->front()) >= kFirstInexactInteger) return std::nullopt;
  const bool uniform = allPieces(byteSize(), [&](uint64_t offset, uint64_t size) {
    const auto piece = bytes(offset, size);
    // Bytes that equal themselves shifted by one element repeat that element.
    return piece && piece->view().starts_with(first->view()) &&
           piece->view().starts_with(piece->view().substr(width));
  });
  return uniform ? std::optional(decoded->front()) : std::nullopt;
}

TensorPtr Tensor::reshaped(Ints dims) const {
  if (elementCountOf(dims) != elementCount_) throw std::logic_error("reshape changes the size");
  std::shared_ptr<ExternalReference> reference;
  if (reference_ != nullptr) {
    // A runtime's packed copy depends on the dimensions.
    reference = std::make_shared<ExternalReference>(*reference_);
    std::erase_if(reference->entries,
                  [](const auto& entry) { return entry.first.starts_with("prepacked"); });
  }
  return std::make_shared<const Tensor>(dtype_, std::move(dims), storage_, std::move(reference),
                                        extras_);
}

std::optional<int64_t> elementCountOf(std::span<const int64_t> dims) {
  int64_t nonZeroProduct = 1;
  bool empty = false;
  for (const int64_t dim : dims) {
    empty = empty || dim == 0;
    if (dim < 0 ||
        __builtin_mul_overflow(nonZeroProduct, std::max<int64_t>(dim, 1), &nonZeroProduct)) {
      return std::nullopt;
    }
  }
  return empty ? 0 : nonZeroProduct;
}

std::optional<uint64_t> byteSizeOf(DType dtype, std::span<const int64_t> dims) {
  const auto count = elementCountOf(dims);
  int64_t bits = 0;
  if (!count || bitWidth(dtype) == 0 || __builtin_mul_overflow(*count, bitWidth(dtype), &bits)) {
    return std::nullopt;
  }
  return (static_cast<uint64_t>(bits) + 7) / 8;
}

bool sameContents(const Tensor& a, const Tensor& b) {
  if (&a == &b) return true;
  if (a.dtype() != b.dtype() || a.dims() != b.dims()) return false;
  if (a.strings() != nullptr && b.strings() != nullptr) return *a.strings() == *b.strings();
  if (a.isMissing() && b.isMissing()) {
    return a.reference() != nullptr && b.reference() != nullptr &&
           a.reference()->location == b.reference()->location &&
           a.reference()->offset == b.reference()->offset;
  }
  return a.byteSize() == b.byteSize() &&
         allPieces(a.byteSize(), [&](uint64_t offset, uint64_t size) {
           const auto left = a.bytes(offset, size);
           const auto right = b.bytes(offset, size);
           return left && right && left->view() == right->view();
         });
}

}  // namespace onnxopt
