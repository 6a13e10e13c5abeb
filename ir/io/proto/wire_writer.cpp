#include "ir/io/proto/wire_writer.h"

#include "ir/io/thresholds.h"

namespace onnxopt::io {

void WireWriter::real(Tag tag, float value) {
  putVarint(tag);
  buffer_.append(reinterpret_cast<const char*>(&value), sizeof value);
}

void WireWriter::tensorBytes(Tag tag, const TensorPtr& tensor) {
  const uint64_t size = tensor->byteSize();
  if (size <= kWeightBytes) return text(tag, tensor->bytes()->view());
  integer(tag, static_cast<int64_t>(size));
  weights_.push_back({buffer_.size(), tensor});
  weightBytes_ += size;
}

// One byte was set aside, which nearly always does. A longer length moves the message up, so each
// byte moves at most once for each message around it.
void WireWriter::setLength(size_t start, uint64_t length) {
  if (length < 0x80) {
    buffer_[start - 1] = static_cast<char>(length);
    return;
  }
  std::string encoded;
  appendVarint(encoded, length);
  buffer_.replace(start - 1, 1, encoded);
  for (size_t i = weights_.size(); i > 0 && weights_[i - 1].position >= start; --i) {
    weights_[i - 1].position += encoded.size() - 1;
  }
}

std::string WireWriter::toString() const {
  struct Sink {
    void write(std::string_view part) { bytes += part; }
    void write(const Tensor& tensor) { bytes += tensor.bytes()->view(); }
    std::string bytes;
  } sink;
  sink.bytes.reserve(size());
  writeTo(sink);
  return std::move(sink.bytes);
}

}  // namespace onnxopt::io
