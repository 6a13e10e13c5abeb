#include "ir/io/proto/wire_reader.h"

#include <limits>

namespace onnxopt::io {
namespace {

constexpr size_t kLongestVarint = 10;

[[noreturn]] void failTruncated() {
  throw WireError("the file is truncated or damaged: a field runs past the end of its message");
}

[[noreturn]] void failMalformed() {
  throw WireError("the file is damaged or of another format: it is not valid protobuf");
}

uint64_t takePayloadSize(Tag tag, std::string_view& bytes) {
  switch (wireTypeOf(tag)) {
    case WireType::Varint:
      return 0;
    case WireType::Fixed32:
      return sizeof(uint32_t);
    case WireType::Fixed64:
      return sizeof(uint64_t);
    case WireType::Bytes:
      return takeVarint(bytes);
  }
  failMalformed();
}

}  // namespace

uint64_t takeLongVarint(std::string_view& bytes) {
  uint64_t value = 0;
  for (size_t i = 0; i < kLongestVarint; ++i) {
    if (i == bytes.size()) failTruncated();
    const auto byte = static_cast<uint8_t>(bytes[i]);
    value |= uint64_t{byte & 0x7FU} << (7 * i);
    if (byte < 0x80) {
      bytes.remove_prefix(i + 1);
      return value;
    }
  }
  failMalformed();
}

void Field::take(std::string_view& bytes, FileImage* image) {
  if (image != nullptr) image->fetch(bytes.substr(0, 2 * kLongestVarint));
  const char* start = bytes.data();
  const uint64_t tag = takeVarint(bytes);
  tag_ = static_cast<Tag>(tag);
  image_ = image;
  if (tag > std::numeric_limits<Tag>::max() || numberOf(tag_) == 0) failMalformed();
  integer_ = wireTypeOf(tag_) == WireType::Varint ? takeVarint(bytes) : 0;
  const uint64_t size = takePayloadSize(tag_, bytes);
  if (size > bytes.size()) failTruncated();
  payload_ = bytes.substr(0, size);
  bytes.remove_prefix(size);
  whole_ = {start, bytes.data()};
}

void Message::merge(const Field& field) {
  if (!present_) {
    *this = Message(field);
  } else if (!field.extent().empty()) {
    more_.push_back(field.extent());
  }
}

std::string_view Message::text(Tag tag) const {
  std::string_view last;
  for (const Field& field : *this) {
    if (field.tag() == tag) last = field.bytes();
  }
  return last;
}

Message Message::child(Tag tag) const {
  Message merged;
  for (const Field& field : *this) {
    if (field.tag() == tag) merged.merge(field);
  }
  return merged;
}

}  // namespace onnxopt::io
