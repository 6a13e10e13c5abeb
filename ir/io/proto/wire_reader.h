#pragma once

#include <cstdint>
#include <iterator>
#include <string_view>
#include <vector>

#include "ir/io/file_image.h"
#include "ir/io/proto/tags.h"
#include "ir/support/error.h"

// Protobuf's wire format, read in place. Protobuf's own readers only go forward and stop at 2 GiB.
// Here a message can be walked twice, and a field that nobody looks into is never read from disk.

namespace onnxopt::io {

/// The bytes are not a protobuf message at all.
class WireError : public Error {
 public:
  using Error::Error;
};

uint64_t takeLongVarint(std::string_view& bytes);

/// Removes a varint from the front of `bytes`. Throws WireError.
inline uint64_t takeVarint(std::string_view& bytes) {
  if (bytes.empty() || static_cast<uint8_t>(bytes[0]) >= 0x80) return takeLongVarint(bytes);
  const auto value = static_cast<uint8_t>(bytes[0]);
  bytes.remove_prefix(1);
  return value;
}

class Field {
 public:
  /// Becomes the field that it removes from the front of `bytes`, which lie in `image` or, if that
  /// is null, in memory.
  void take(std::string_view& bytes, FileImage* image);

  Tag tag() const { return tag_; }
  int64_t integer() const { return static_cast<int64_t>(integer_); }
  /// The payload of any field but a varint.
  std::string_view bytes() const { return fetched(payload_); }
  /// The field as the file has it, with its tag.
  std::string_view verbatim() const { return fetched(whole_); }

  /// The payload's place, whose contents may not have been fetched.
  std::string_view extent() const { return payload_; }
  FileImage* image() const { return image_; }

  /// Calls `visit` on each element of a repeated integer field, packed or not.
  template <typename Visit>
  void forEachInteger(Visit visit) const {
    if (wireTypeOf(tag_) == WireType::Varint) return visit(integer());
    for (std::string_view rest = bytes(); !rest.empty();) {
      visit(static_cast<int64_t>(takeVarint(rest)));
    }
  }
  void appendIntegers(std::vector<int64_t>& list) const {
    forEachInteger([&](int64_t value) { list.push_back(value); });
  }

 private:
  std::string_view fetched(std::string_view part) const {
    if (image_ != nullptr) image_->fetch(part);
    return part;
  }

  Tag tag_ = 0;
  uint64_t integer_ = 0;
  std::string_view payload_;
  std::string_view whole_;
  FileImage* image_ = nullptr;
};

/// A serialized message, as a range of its fields. Walking it throws WireError.
class Message {
 public:
  /// An absent message, which has no fields.
  Message() = default;
  explicit Message(std::string_view bytes, FileImage* image = nullptr)
      : first_(bytes), image_(image), present_(true) {}
  explicit Message(const Field& field) : Message(field.extent(), field.image()) {}

  bool isPresent() const { return present_; }

  /// Adds an occurrence of a singular field. Protobuf reads several as their concatenation.
  void merge(const Field& field);

  class Iterator {
   public:
    explicit Iterator(const Message& message) : message_(&message), rest_(message.first_) {
      ++*this;
    }
    const Field& operator*() const { return field_; }
    bool operator==(std::default_sentinel_t /*end*/) const { return done_; }
    Iterator& operator++() {
      if (rest_.empty() && nextPart_ < message_->more_.size()) rest_ = message_->more_[nextPart_++];
      done_ = rest_.empty();
      if (!done_) field_.take(rest_, message_->image_);
      return *this;
    }

   private:
    const Message* message_;
    std::string_view rest_;
    size_t nextPart_ = 0;
    bool done_ = false;
    Field field_;
  };
  Iterator begin() const { return Iterator(*this); }
  static std::default_sentinel_t end() { return {}; }

  /// A singular field's value: empty or absent if there is none.
  std::string_view text(Tag tag) const;
  Message child(Tag tag) const;

 private:
  std::string_view first_;
  std::vector<std::string_view> more_;
  FileImage* image_ = nullptr;
  bool present_ = false;
};

}  // namespace onnxopt::io
