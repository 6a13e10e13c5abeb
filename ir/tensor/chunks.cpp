#include "ir/tensor/chunks.h"

#include <algorithm>

#include "ir/tensor/data_file.h"
#include "ir/tensor/half.h"
#include "ir/tensor/parallel.h"

namespace onnxopt {
namespace {

constexpr uint64_t kResidentBudget = 32U << 20U;
/// What the threads fill before it is written to the file.
constexpr int64_t kBatchBytes = 8 << 20;
/// Loading would not leave a tensor of this size in its file either.
constexpr uint64_t kAlwaysResidentBytes = 8U << 10U;

void readBytes(const Tensor& tensor, uint64_t offset, std::span<char> out) {
  if (const auto* range = std::get_if<Tensor::FileRange>(&tensor.storage())) {
    range->file->read(range->offset + offset, out);
  } else {
    std::ranges::copy(tensor.bytes(offset, out.size())->view(), out.begin());
  }
}

}  // namespace

void forEachChunk(int64_t count, int64_t chunkSize, unsigned threads,
                  absl::FunctionRef<void(Chunk)> visit) {
  const int64_t chunks = (count + chunkSize - 1) / chunkSize;
  inParallel(chunks, count * int64_t{sizeof(float)}, threads, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      visit({i * chunkSize, std::min(chunkSize, count - (i * chunkSize))});
  });
}

TensorPtr chunkOf(const Tensor& tensor, Chunk chunk) {
  const int width = bitWidth(tensor.dtype());
  std::string bytes((chunk.count * width + 7) / 8, '\0');
  readBytes(tensor, chunk.first * width / 8, bytes);
  return Tensor::fromBytes(tensor.dtype(), {chunk.count}, std::move(bytes));
}

void readFloats(const Tensor& tensor, int64_t first, std::span<float> out) {
  if (tensor.dtype() == DType::Float) {
    readBytes(tensor, first * sizeof(float),
              {reinterpret_cast<char*>(out.data()), out.size_bytes()});
    return;
  }
  const auto bytes = tensor.bytes(first * sizeof(Half), out.size() * sizeof(Half));
  if (tensor.dtype() == DType::Float16) {
    widenHalves(bytes->as<Half>(), out);
  } else {
    std::ranges::transform(bytes->as<BrainHalf>(), out.begin(),
                           [](BrainHalf value) { return static_cast<float>(value); });
  }
}

TensorPtr ChunkWriter::generate(DType dtype, Ints dims, int64_t chunkSize,
                                absl::FunctionRef<void(Chunk, char*)> fill) {
  const int64_t count = elementCountOf(dims).value();
  const int64_t width = bitWidth(dtype) / 8;
  const auto size = static_cast<uint64_t>(count * width);
  const auto fillBatch = [&](Chunk batch, char* out) {
    forEachChunk(batch.count, chunkSize, threads_, [&](Chunk chunk) {
      fill({batch.first + chunk.first, chunk.count}, out + (chunk.first * width));
    });
  };
  if (!spillFolder_ || size <= kAlwaysResidentBytes || residentBytes_ + size <= kResidentBudget) {
    residentBytes_ += size;
    std::string bytes(size, '\0');
    fillBatch({0, count}, bytes.data());
    return Tensor::fromBytes(dtype, std::move(dims), std::move(bytes));
  }

  if (spillFile_ == nullptr) {
    spillFile_ = DataFile::createTemporary(
        spillFolder_->empty() ? std::filesystem::temp_directory_path() : *spillFolder_);
  }
  const Tensor::FileRange range{spillFile_, spillFile_->size(), size};
  const int64_t batchSize = chunkSize * std::max<int64_t>(kBatchBytes / width / chunkSize, 1);
  const auto buffer = std::make_unique_for_overwrite<char[]>(std::min(batchSize, count) * width);
  forEachChunk(count, batchSize, 1, [&](Chunk batch) {
    fillBatch(batch, buffer.get());
    spillFile_->append({buffer.get(), static_cast<size_t>(batch.count * width)});
  });
  return std::make_shared<const Tensor>(dtype, std::move(dims), range);
}

TensorPtr ChunkWriter::map(const Tensor& tensor,
                           absl::FunctionRef<TensorPtr(const Tensor&)> transform) {
  return generate(tensor.dtype(), tensor.dims(), kElementsPerChunk, [&](Chunk chunk, char* out) {
    const TensorPtr before = chunkOf(tensor, chunk);
    readBytes(*transform(*before), 0, {out, before->byteSize()});
  });
}

}  // namespace onnxopt
