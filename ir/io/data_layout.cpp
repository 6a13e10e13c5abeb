#include "ir/io/data_layout.h"

#include <fmt/format.h>

#include <set>

#include "ir/io/external_files.h"
#include "ir/io/thresholds.h"
#include "ir/support/error.h"
#include "ir/tensor/data_file.h"

namespace onnxopt::io {
namespace {

namespace fs = std::filesystem;

/// ONNX Runtime infers shapes before it loads external data, and fails on an external Reshape
/// target, list of axes or list of Split sizes.
bool mustStayInside(const Tensor& tensor) {
  constexpr uint64_t kLongestShapeOperand = 64U << 10U;
  const bool mayBeShapeOperand = tensor.rank() <= 1 && tensor.dtype() == DType::Int64;
  return tensor.byteSize() < (mayBeShapeOperand ? kLongestShapeOperand : kSmallTensorBytes);
}

const DataFile* fileOf(const Tensor& tensor) {
  const auto* range = std::get_if<Tensor::FileRange>(&tensor.storage());
  return range != nullptr ? range->file.get() : nullptr;
}

std::set<fs::path> protectedPaths(const Model& model, const fs::path& output) {
  std::set<fs::path> paths;
  for (const ExternalFile& external : model.externalFiles) {
    const fs::path location = normalLocation(external.location);
    if (!model.sourcePath.empty()) {
      paths.insert(resolved(model.sourcePath.parent_path() / location));
    }
    if (external.file == nullptr) paths.insert(resolved(output.parent_path() / location));
  }
  return paths;
}

}  // namespace

uint64_t alignedOffset(uint64_t end, uint64_t size) {
  // Runtimes can map a tensor that starts at a multiple of 64 KiB on every system. That would waste
  // too much on smaller tensors, which get the alignment of a vector register.
  const uint64_t alignment = size >= (1U << 20U) ? 64U << 10U : 64;
  return (end + alignment - 1) / alignment * alignment;
}

ExternalEntries entriesFor(std::string location, uint64_t offset, uint64_t length) {
  return {{"location", std::move(location)},
          {"offset", std::to_string(offset)},
          {"length", std::to_string(length)}};
}

bool isInPlace(const Model& model, const fs::path& output) {
  return !model.sourcePath.empty() && resolved(model.sourcePath) == resolved(output);
}

DataLayout::DataLayout(const Model& model, const fs::path& output, const SaveOptions& options,
                       DataOwnership& ownership, bool evictWeights)
    : model_(model),
      options_(options),
      output_(output),
      ownership_(ownership),
      evictWeights_(evictWeights || options.externalData == ExternalData::External),
      protectedPaths_(protectedPaths(model, output)),
      isBesideInput_(!model.sourcePath.empty() &&
                     realFolderOf(model.sourcePath) == realFolderOf(output)) {
  if (protectedPaths_.contains(resolved(output))) {
    throw Error(fmt::format("{} is the name of the model's external data; choose another output",
                            printable(output.string())));
  }
  if (!model.sourcePath.empty()) protectedPaths_.insert(resolved(model.sourcePath));
  const fs::path folder = realFolderOf(output);
  const bool keepsOwnData = options.externalData != ExternalData::Copy && isInPlace(model, output);
  for (const ExternalFile& external : model.externalFiles) {
    if (external.file == nullptr) continue;
    hasExternalWeights_ = true;
    const fs::path location = normalLocation(external.location);
    const bool isWanted = options.externalData == ExternalData::Share ||
                          (keepsOwnData && isDataNameOf(output.filename(), location));
    // A link out of the folder, as in a Hugging Face cache, is refused from a regular file.
    if (isWanted && isBesideInput_ && liesWithin(resolved(external.file->path()), folder)) {
      shareable_.emplace(external.file.get(), location.string());
    }
  }
}

fs::path DataLayout::chooseDataPath() const {
  const std::set<fs::path> older = ownership_.olderDataFiles();
  const auto isFree = [&](const fs::path& path) {
    std::error_code error;
    const bool exists = fs::exists(fs::symlink_status(path, error));
    if (protectedPaths_.contains(resolved(path))) return false;
    // A model that lacks its weights would take ours for them.
    return exists ? older.contains(path) : !ownership_.isReadByAnotherModel(path);
  };
  fs::path path = output_.string() + ".data";
  for (int number = 1; !isFree(path); ++number)
    path = fmt::format("{}.{}.data", output_.string(), number);
  return path;
}

std::set<fs::path> DataLayout::obsoleteFiles() const {
  std::set<fs::path> files = ownership_.olderDataFiles();
  std::erase_if(files, [&](const fs::path& file) {
    return file == result_.dataFile || protectedPaths_.contains(resolved(file));
  });
  return files;
}

ExternalEntries DataLayout::place(const TensorPtr& tensor, TensorRole role) {
  if (tensor->isMissing()) return keepMissing(*tensor);
  const auto packed = options_.packedCopies.find(tensor.get());
  if (packed != options_.packedCopies.end()) return copy(tensor, packed->second);
  if (!goesOutside(*tensor, role)) return {};
  const auto shared = shareable_.find(fileOf(*tensor));
  if (shared != shareable_.end() && tensor->reference() != nullptr) {
    return share(*tensor, shared->second);
  }
  return copy(tensor);
}

bool DataLayout::goesOutside(const Tensor& tensor, TensorRole role) const {
  if (options_.externalData == ExternalData::Inline || mustStayInside(tensor)) return false;
  if (tensor.reference() != nullptr) return true;
  if (role != TensorRole::Weight) return false;
  if (evictWeights_) return true;
  const bool wasInside = fileOf(tensor) != nullptr && fileOf(tensor)->path() == model_.sourcePath;
  return hasExternalWeights_ && !wasInside && tensor.byteSize() > kWeightBytes;
}

ExternalEntries DataLayout::keepMissing(const Tensor& tensor) {
  const ExternalReference* reference = tensor.reference();
  if (reference == nullptr) return {};
  if (noted_.insert(reference->location).second) {
    result_.missingLocations.push_back(reference->location);
    std::error_code error;
    const fs::path beside = output_.parent_path() / normalLocation(reference->location);
    if (!isBesideInput_ && fs::exists(beside, error)) {
      result_.occupiedLocations.push_back(reference->location);
    }
  }
  if (counted_.emplace(reference->location, reference->offset, tensor.byteSize()).second) {
    result_.totalBytes += tensor.byteSize();
  }
  return reference->entries;
}

ExternalEntries DataLayout::share(const Tensor& tensor, const std::string& location) {
  const auto& range = std::get<Tensor::FileRange>(tensor.storage());
  if (noted_.insert(location).second) result_.sharedLocations.push_back(location);
  if (counted_.emplace(location, range.offset, range.size).second) result_.totalBytes += range.size;
  ExternalEntries entries = entriesFor(location, range.offset, range.size);
  for (const auto& entry : tensor.reference()->entries) {
    const std::string& key = entry.first;
    if (key != "location" && key != "offset" && key != "length") entries.push_back(entry);
  }
  return entries;
}

ExternalEntries DataLayout::copy(const TensorPtr& tensor,
                                 std::span<const PackedCopy> packedCopies) {
  if (result_.dataFile.empty()) result_.dataFile = chooseDataPath();
  ExternalEntries entries =
      entriesFor(result_.dataFile.filename().string(), append(tensor), tensor->byteSize());
  for (size_t i = 0; i < packedCopies.size(); ++i) {
    std::string value = packedCopies[i].key;
    for (const TensorPtr& buffer : packedCopies[i].buffers) {
      value += fmt::format("|{};{};0", append(buffer), buffer->byteSize());
    }
    entries.emplace_back(fmt::format("prepacked_{}", i), std::move(value));
  }
  return entries;
}

uint64_t DataLayout::append(const TensorPtr& tensor) {
  const uint64_t size = tensor->byteSize();
  const auto* range = std::get_if<Tensor::FileRange>(&tensor->storage());
  const Identity identity = range != nullptr ? Identity(range->file.get(), range->offset, size)
                                             : Identity(tensor.get(), 0, size);
  const uint64_t nextOffset = alignedOffset(dataFileSize_, size);
  const auto [entry, isNew] = offsets_.try_emplace(identity, nextOffset);
  if (isNew) {
    placed_.push_back({tensor, nextOffset});
    dataFileSize_ = nextOffset + size;
    result_.totalBytes += size;
  }
  return entry->second;
}

}  // namespace onnxopt::io
