#include "passes/runtime/ort_packed_weights.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <map>

#include "ir/io/load.h"
#include "ir/tensor/data_file.h"
#include "passes/runtime/isolated_session.h"
#include "passes/runtime/repeatable_loading.h"

namespace onnxopt {
namespace {

namespace fs = std::filesystem;

/// A file that the runtime can open by a path, though it has no name for a kill to leave behind.
class NamelessFile {
 public:
  explicit NamelessFile(const fs::path& folder)
      : file_(DataFile::createTemporary(folder)), descriptor_(*file_) {}

  fs::path path() const { return fmt::format("/proc/self/fd/{}", descriptor_.get()); }

 private:
  std::shared_ptr<DataFile> file_;
  DataFile::Descriptor descriptor_;
};

/// Reads the digits at the front of `text`, and drops the separator after them.
std::optional<uint64_t> takeNumber(std::string_view& text) {
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end == text.end() || *end != ';') return std::nullopt;
  text = {end + 1, text.end()};
  return number;
}

/// An entry reads "key|offset;length;checksum", with a part after the key for each buffer.
std::optional<PackedCopy> parseEntry(std::string_view entry,
                                     const std::shared_ptr<const DataFile>& file) {
  PackedCopy copy{std::string(entry.substr(0, entry.find('|'))), {}};
  while (entry.find('|') != std::string_view::npos) {
    entry.remove_prefix(entry.find('|') + 1);
    const auto offset = takeNumber(entry);
    const auto length = takeNumber(entry);
    if (!offset || !length || *offset > file->size() || *length > file->size() - *offset) {
      return std::nullopt;
    }
    copy.buffers.push_back(
        std::make_shared<const Tensor>(DType::UInt8, Ints{static_cast<int64_t>(*length)},
                                       Tensor::FileRange{file, *offset, *length}));
  }
  return copy.buffers.empty() ? std::nullopt : std::optional(std::move(copy));
}

std::vector<PackedCopy> packedCopiesOf(const ExternalReference& reference,
                                       const std::shared_ptr<const DataFile>& file) {
  std::vector<PackedCopy> copies;
  for (const auto& [key, entry] : reference.entries) {
    if (!key.starts_with("prepacked")) continue;
    if (auto copy = parseEntry(entry, file)) copies.push_back(std::move(*copy));
  }
  return copies;
}

/// The model that the runtime writes for `model`. Its external tensors are ranges of `data`.
std::unique_ptr<Model> passThroughRuntime(Model& model, const fs::path& folder,
                                          const NamelessFile& data) {
  const NamelessFile packed(folder);
  try {
    requireWeights(model);
    // The runtime's optimizer crashes on some valid models.
    runIsolated([&] { writePrepackedModel(model, packed.path(), data.path().filename()); });
  } catch (const RuntimeRefusal& refusal) {
    throw Error(fmt::format("--target needs a model that ONNX Runtime loads: {}", refusal.what()));
  } catch (const Error& error) {
    throw Error(fmt::format("--target needs the model's weights, and {}", error.what()));
  }
  const auto file = DataFile::open(packed.path());
  std::string bytes(file->size(), '\0');
  file->read(0, bytes);
  return parseModel(bytes);
}

/// Equal for equal tensors. The runtime renames and merges weights, so names cannot pair them.
std::string fingerprintOf(const Tensor& tensor) {
  constexpr uint64_t kSampledBytes = 256;
  const uint64_t size = std::min(tensor.byteSize(), kSampledBytes);
  const auto middle = tensor.bytes((tensor.byteSize() - size) / 2, size);
  return fmt::format("{} {}", tensor.byteSize(), middle ? middle->view() : "");
}

}  // namespace

PackedSave saveForOnnxRuntime(Model& model, const fs::path& path, SaveOptions options,
                              const std::function<void(const PackedSave&)>& onPacked) {
  if (options.externalData == ExternalData::Inline) {
    throw UsageError("--target writes a data file; leave out --external-data=inline");
  }
  const fs::path folder = model.spillFolder.empty() ? fs::temp_directory_path() : model.spillFolder;
  const NamelessFile data(folder);
  const auto packed = passThroughRuntime(model, folder, data);
  const std::shared_ptr<const DataFile> file = DataFile::open(data.path());
  std::multimap<std::string, const Tensor*> ours;
  for (const Value* constant : model.constants()) {
    const Tensor* tensor = constant->constant().get();
    if (tensor != nullptr && !constant->isUnused()) ours.emplace(fingerprintOf(*tensor), tensor);
  }
  PackedSave result;
  for (const Value* constant : packed->constants()) {
    const TensorPtr& stored = constant->constant();
    if (stored == nullptr || stored->reference() == nullptr) continue;
    const auto copies = packedCopiesOf(*stored->reference(), file);
    if (copies.empty()) continue;
    const Tensor theirs(stored->dtype(), stored->dims(),
                        Tensor::FileRange{file, stored->reference()->offset, stored->byteSize()});
    const auto [first, last] = ours.equal_range(fingerprintOf(theirs));
    const auto match = std::find_if(
        first, last, [&](const auto& entry) { return sameContents(*entry.second, theirs); });
    if (match == last) continue;
    options.packedCopies[match->second] = copies;
    ours.erase(match);
    ++result.weights;
    for (const PackedCopy& copy : copies) {
      for (const TensorPtr& buffer : copy.buffers) result.bytes += buffer->byteSize();
    }
  }
  if (onPacked) onPacked(result);
  result.saved = saveModel(model, path, options);
  return result;
}

}  // namespace onnxopt
