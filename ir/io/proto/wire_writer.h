#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "ir/io/proto/tags.h"
#include "ir/tensor/tensor.h"

namespace onnxopt::io {

/// Builds a serialized message in memory, except for its weights: it only notes where they belong.
class WireWriter {
 public:
  void integer(Tag tag, int64_t value) {
    putVarint(tag);
    putVarint(static_cast<uint64_t>(value));
  }
  void real(Tag tag, float value);
  void text(Tag tag, std::string_view value) {
    integer(tag, std::ssize(value));
    buffer_ += value;
  }
  void textUnlessEmpty(Tag tag, std::string_view value) {
    if (!value.empty()) text(tag, value);
  }
  /// Fields that are serialized already.
  void verbatim(std::string_view fields) { buffer_ += fields; }
  /// A field with the tensor's bytes, which must be available.
  void tensorBytes(Tag tag, const TensorPtr& tensor);

  /// A field with the message that `writeFields()` writes.
  template <typename WriteFields>
  void message(Tag tag, WriteFields&& writeFields) {
    integer(tag, 0);
    const size_t start = buffer_.size();
    const uint64_t sizeBefore = size();
    writeFields();
    setLength(start, size() - sizeBefore);
  }

  /// Weights included.
  uint64_t size() const { return buffer_.size() + weightBytes_; }

  /// Gives the message to `sink.write`, as string_views and Tensors in turn.
  template <typename Sink>
  void writeTo(Sink& sink) const {
    const std::string_view buffer = buffer_;
    size_t done = 0;
    for (const Weight& weight : weights_) {
      sink.write(buffer.substr(done, weight.position - done));
      sink.write(*weight.tensor);
      done = weight.position;
    }
    sink.write(buffer.substr(done));
  }

  /// The whole message, for which the weights are read.
  std::string toString() const;

 private:
  struct Weight {
    size_t position;
    TensorPtr tensor;
  };

  static void appendVarint(std::string& bytes, uint64_t value) {
    for (; value >= 0x80; value >>= 7U) bytes.push_back(static_cast<char>(value | 0x80U));
    bytes.push_back(static_cast<char>(value));
  }
  void putVarint(uint64_t value) { appendVarint(buffer_, value); }
  void setLength(size_t start, uint64_t length);

  std::string buffer_;
  std::vector<Weight> weights_;
  uint64_t weightBytes_ = 0;
};

}  // namespace onnxopt::io
