#include "ir/io/proto/tensor_decoder.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "ir/io/thresholds.h"

namespace onnxopt::io {
namespace {

using namespace tensor_tag;

/// The field that holds elements of `dtype` when raw_data does not.
Tag typedFieldOf(DType dtype) {
  switch (dtype) {
    case DType::Float:
    case DType::Complex64:
      return kFloatData;
    case DType::Double:
    case DType::Complex128:
      return kDoubleData;
    case DType::Int64:
      return kInt64Data;
    case DType::UInt32:
    case DType::UInt64:
      return kUInt64Data;
    case DType::String:
      return kStringData;
    default:
      return kInt32Data;
  }
}

bool isTypedData(Tag tag) {
  constexpr std::array kTags{kFloatData, kInt32Data,  kStringData,
                             kInt64Data, kDoubleData, kUInt64Data};
  return std::ranges::any_of(kTags, [&](Tag each) { return tag == each || tag == packed(each); });
}

Tensor::Storage storageOf(const Field& field) {
  const std::string_view extent = field.extent();
  if (field.image() == nullptr || extent.size() <= kWeightBytes) return std::string(field.bytes());
  return Tensor::FileRange{field.image()->file(), field.image()->offsetOf(extent), extent.size()};
}

class TensorDecoder {
 public:
  TensorDecoder(const Message& message, TensorName name) : message_(message) {
    for (const Field& field : message) read(field, name);
  }

  TensorPtr finish(ExternalFiles& files) {
    if (dtype_ == DType::Undefined) fail("has no element type");
    if (std::ranges::any_of(dims_, [](int64_t dim) { return dim < 0; })) fail("has negative dims");
    size_ = byteSizeOf(dtype_, dims_);
    if (!elementCountOf(dims_) || (!size_ && bitWidth(dtype_) != 0)) {
      fail("has dims whose product overflows");
    }
    Tensor::Storage storage = isExternal_ ? externalStorage(files) : internalStorage();
    auto tensor = std::make_shared<const Tensor>(dtype_, std::move(dims_), std::move(storage),
                                                 std::move(reference_), std::move(extras_));
    checkSize(tensor->byteSize());
    return tensor;
  }

 private:
  void read(const Field& field, TensorName name) {
    switch (field.tag()) {
      case kDims:
      case packed(kDims):
        return field.appendIntegers(dims_);
      case kDataType:
        dtype_ = static_cast<DType>(field.integer());
        return;
      case kRawData:
        raw_ = field;
        return;
      case kIsExternal:
        isExternal_ = field.integer() == 1;
        return;
      case kExternalData:
        entries_.emplace_back(Message(field).text(entry_tag::kKey),
                              Message(field).text(entry_tag::kValue));
        return;
      case kName:
        if (name == TensorName::Keep) extras_ += field.verbatim();
        return;
      default:
        if (!isTypedData(field.tag())) {
          extras_ += field.verbatim();
        } else {
          ++typedFields_;
        }
    }
  }

  [[noreturn]] void fail(std::string_view problem) const {
    const std::string_view name = message_.text(kName);
    throw Error(fmt::format("{} {}", name.empty() ? "a tensor" : "tensor " + quote(name), problem));
  }

  void checkSize(uint64_t actual) const {
    if (size_ && actual != *size_) {
      fail(fmt::format("has {} bytes of data, but its type and dims need {}", actual, *size_));
    }
  }

  Tensor::Storage internalStorage() {
    if (dtype_ == DType::String) return strings();
    if (raw_ && (!raw_->extent().empty() || typedFields_ == 0)) return storageOf(*raw_);
    if (size_ && (typedFields_ > 0 || size_ == 0)) return typedStorage();
    // The weights were stripped, or we cannot tell how this type is laid out.
    for (const Field& field : message_) {
      if (isTypedData(field.tag())) extras_ += field.verbatim();
    }
    return Tensor::Missing{};
  }

  std::vector<std::string> strings() const {
    std::vector<std::string> strings;
    for (const Field& field : message_) {
      if (field.tag() == kStringData) strings.emplace_back(field.bytes());
    }
    if (const int64_t count = *elementCountOf(dims_); std::ssize(strings) != count) {
      fail(fmt::format("has {} strings, but its dims need {}", strings.size(), count));
    }
    return strings;
  }

  Tensor::Storage typedStorage() const {
    const Tag tag = typedFieldOf(dtype_);
    // Types narrower than a byte come packed, a byte to an integer.
    const auto width = static_cast<size_t>(std::max(bitWidth(dtype_) / 8, 1));
    std::string bytes;
    for (const Field& field : message_) {
      if (field.tag() != tag && field.tag() != packed(tag)) continue;
      if (wireTypeOf(tag) == WireType::Varint) {
        field.forEachInteger([&](int64_t value) {
          if (dtype_ == DType::Bool) value = value != 0 ? 1 : 0;
          bytes.append(reinterpret_cast<const char*>(&value), width);
        });
      } else if (typedFields_ == 1) {
        return storageOf(field);  // Packed floats are laid out like raw_data.
      } else {
        bytes += field.bytes();
      }
    }
    return bytes;
  }

  Tensor::Storage externalStorage(ExternalFiles& files) {
    if (dtype_ == DType::String) fail("holds strings, which cannot be external data");
    reference_ = std::make_shared<ExternalReference>();
    std::optional<uint64_t> length = size_;
    for (const auto& [key, value] : entries_) {
      if (key == "location") reference_->location = value;
      if (key == "offset") reference_->offset = byteCount(key, value);
      if (key == "length") length = byteCount(key, value);
    }
    reference_->entries = std::move(entries_);
    if (reference_->location.empty()) fail("is external, but has no location");
    if (length == 0) length = size_;  // as onnx and ONNX Runtime read it
    if (length) checkSize(*length);

    const auto range = files.find(reference_->location, reference_->offset, length);
    if (!range && raw_ && !raw_->extent().empty()) {
      // So onnx leaves a tensor between marking it and saving it. The reference has no offset yet.
      fail("has its data inside, but is marked as external; write the model with onnx.save");
    }
    if (!range) return Tensor::Missing{};
    if (range->size >= kSmallTensorBytes) return *range;
    std::string bytes(range->size, '\0');
    range->file->read(range->offset, bytes);
    return bytes;
  }

  uint64_t byteCount(std::string_view key, std::string_view text) const {
    int64_t count = 0;
    const char* end = text.data() + text.size();
    const auto [stop, error] = std::from_chars(text.data(), end, count);
    if (error != std::errc() || stop != end || count < 0) {
      fail(fmt::format("has the external data {} {}, which is no number of bytes", key,
                       quote(text)));
    }
    return static_cast<uint64_t>(count);
  }

  const Message& message_;
  DType dtype_ = DType::Undefined;
  Ints dims_;
  /// Absent for strings and unknown types.
  std::optional<uint64_t> size_;
  std::optional<Field> raw_;
  size_t typedFields_ = 0;
  bool isExternal_ = false;
  std::vector<std::pair<std::string, std::string>> entries_;
  std::shared_ptr<ExternalReference> reference_;
  std::string extras_;
};

}  // namespace

TensorPtr decodeTensor(const Message& message, ExternalFiles& files, TensorName name) {
  return TensorDecoder(message, name).finish(files);
}

SparseTensorPtr decodeSparseTensor(const Message& message, ExternalFiles& files, TensorName name) {
  auto sparse = std::make_shared<SparseTensor>();
  sparse->values = decodeTensor(message.child(sparse_tag::kValues), files, name);
  if (const Message indices = message.child(sparse_tag::kIndices); indices.isPresent()) {
    sparse->indices = decodeTensor(indices, files, TensorName::Keep);
  }
  for (const Field& field : message) {
    if (field.tag() == sparse_tag::kDims || field.tag() == packed(sparse_tag::kDims)) {
      field.appendIntegers(sparse->dims);
    } else if (field.tag() != sparse_tag::kValues && field.tag() != sparse_tag::kIndices) {
      sparse->extras += field.verbatim();
    }
  }
  return sparse;
}

}  // namespace onnxopt::io
