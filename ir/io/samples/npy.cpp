#include "ir/io/samples/npy.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "ir/support/error.h"

namespace onnxopt::io {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kMostDimensions = 64;

struct ElementType {
  DType dtype = DType::Undefined;
  /// NumPy's letter for it.
  char kind = 0;
  size_t size = 0;
  bool isBigEndian = false;
};

[[noreturn]] void failHeader() { throw Error("the .npy header is damaged or truncated"); }

std::string_view take(std::string_view& bytes, size_t size) {
  if (size > bytes.size()) failHeader();
  const std::string_view front = bytes.substr(0, size);
  bytes.remove_prefix(size);
  return front;
}

/// Removes all but the array's data from `bytes`, and returns the Python dictionary in front of it.
std::string_view takeHeader(std::string_view& bytes) {
  if (!bytes.starts_with(kMagic)) throw Error("not a NumPy array; save it with numpy.save");
  const char version = take(bytes, kMagic.size() + 2)[kMagic.size()];
  if (version < 1 || version > 3) throw Error("an unknown version of the .npy format");
  const std::string_view encodedLength = take(bytes, version == 1 ? 2 : 4);
  uint32_t length = 0;
  std::memcpy(&length, encodedLength.data(), encodedLength.size());
  return take(bytes, length);
}

/// The header from the start of the value of `key`.
std::string_view valueOf(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  if (colon == std::string_view::npos) failHeader();
  return absl::StripLeadingAsciiWhitespace(header.substr(colon + 1));
}

/// What stands between the `open` that starts `text` and the next `close`.
std::string_view enclosed(std::string_view text, char open, char close) {
  const size_t end = text.find(close, 1);
  if (!text.starts_with(open) || end == std::string_view::npos) failHeader();
  return text.substr(1, end - 1);
}

DType numericType(std::string_view code) {
  using enum DType;
  constexpr auto kTypes = std::to_array<std::pair<std::string_view, DType>>({
      {"b1", Bool},
      {"i1", Int8},
      {"i2", Int16},
      {"i4", Int32},
      {"i8", Int64},
      {"u1", UInt8},
      {"u2", UInt16},
      {"u4", UInt32},
      {"u8", UInt64},
      {"f2", Float16},
      {"f4", Float},
      {"f8", Double},
      {"c8", Complex64},
      {"c16", Complex128},
  });
  for (const auto& [name, dtype] : kTypes) {
    if (name == code) return dtype;
  }
  return Undefined;
}

ElementType parseElementType(std::string_view value) {
  if (value.starts_with('[')) throw Error("a structured array has no ONNX type");
  const char mark = value.starts_with('"') ? '"' : '\'';
  const std::string_view descr = enclosed(value, mark, mark);
  if (descr.size() < 2) failHeader();
  ElementType type{.kind = descr[1], .isBigEndian = descr[0] == '>'};
  if (type.kind == 'O') {
    throw Error("an array of pickled Python objects is not read; for text, save array.astype(str)");
  }
  type.dtype = type.kind == 'U' || type.kind == 'S' ? DType::String : numericType(descr.substr(1));
  uint32_t width = 0;
  if (type.dtype == DType::Undefined || !absl::SimpleAtoi(descr.substr(2), &width) || width == 0) {
    throw Error(fmt::format("the NumPy type {} has no ONNX type", quote(descr)));
  }
  type.size = width * (type.kind == 'U' ? sizeof(char32_t) : 1);
  return type;
}

Ints parseShape(std::string_view value) {
  Ints dims;
  for (std::string_view dim :
       absl::StrSplit(enclosed(value, '(', ')'), ',', absl::SkipWhitespace())) {
    if (dim.ends_with('L')) dim.remove_suffix(1);  // as Python 2 wrote it
    if (dims.size() == kMostDimensions || !absl::SimpleAtoi(dim, &dims.emplace_back()))
      failHeader();
  }
  return dims;
}

std::string toRowMajor(std::string_view columnMajor, const Ints& dims, size_t elementSize) {
  std::string rowMajor;
  rowMajor.reserve(columnMajor.size());
  std::vector<size_t> strides(dims.size(), elementSize);
  for (size_t axis = 1; axis < dims.size(); ++axis) {
    strides[axis] = strides[axis - 1] * static_cast<size_t>(dims[axis - 1]);
  }
  Ints index(dims.size());
  for (size_t offset = 0; rowMajor.size() < columnMajor.size();) {
    rowMajor += columnMajor.substr(offset, elementSize);
    for (size_t axis = dims.size(); axis-- > 0;) {
      offset += strides[axis];
      if (++index[axis] < dims[axis]) break;
      offset -= strides[axis] * static_cast<size_t>(std::exchange(index[axis], 0));
    }
  }
  return rowMajor;
}

void swapBytes(std::string& data, const ElementType& type) {
  size_t word = type.size;
  if (type.kind == 'c') word /= 2;
  if (type.kind == 'U') word = sizeof(char32_t);
  if (type.kind == 'S') return;
  for (size_t i = 0; i < data.size(); i += word) std::reverse(&data[i], &data[i] + word);
}

std::string toUtf8(std::string_view utf32) {
  std::string text;
  for (size_t i = 0; i < utf32.size(); i += sizeof(char32_t)) {
    uint32_t code = 0;
    std::memcpy(&code, &utf32[i], sizeof code);
    if (code > 0x10FFFF) throw Error("a string holds an invalid character");
    constexpr std::array<uint32_t, 4> kLeads{0x00, 0xC0, 0xE0, 0xF0};
    size_t trailing = size_t{code >= 0x80} + size_t{code >= 0x800} + size_t{code >= 0x10000};
    text += static_cast<char>(kLeads[trailing] | code >> (6 * trailing));
    while (trailing-- > 0) text += static_cast<char>(0x80U | (code >> (6 * trailing) & 0x3FU));
  }
  return text;
}

std::vector<std::string> splitStrings(std::string_view data, const ElementType& type) {
  std::vector<std::string> strings;
  for (size_t i = 0; i < data.size(); i += type.size) {
    const std::string_view padded = data.substr(i, type.size);
    std::string& text = strings.emplace_back(type.kind == 'U' ? toUtf8(padded) : padded);
    text.erase(text.find_last_not_of('\0') + 1);
  }
  return strings;
}

}  // namespace

TensorPtr parseNpy(std::string_view bytes) {
  const std::string_view header = takeHeader(bytes);
  const ElementType type = parseElementType(valueOf(header, "descr"));
  Ints dims = parseShape(valueOf(header, "shape"));
  const std::optional<int64_t> count = elementCountOf(dims);
  size_t size = 0;
  if (!count || __builtin_mul_overflow(*count, type.size, &size)) failHeader();
  if (size != bytes.size()) {
    throw Error(fmt::format("the array has {} bytes of data, but its type and shape need {}",
                            bytes.size(), size));
  }

  const bool isColumnMajor = valueOf(header, "fortran_order").starts_with("True");
  std::string data = isColumnMajor ? toRowMajor(bytes, dims, type.size) : std::string(bytes);
  if (type.isBigEndian) swapBytes(data, type);
  if (type.dtype == DType::String) {
    return Tensor::fromStrings(std::move(dims), splitStrings(data, type));
  }
  if (type.dtype == DType::Bool) {
    for (char& byte : data) byte = byte != 0 ? 1 : 0;
  }
  return Tensor::fromBytes(type.dtype, std::move(dims), std::move(data));
}

}  // namespace onnxopt::io
