#include "passes/runtime/ort_packed_weights.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <map>

#include "ir/io/load.h"
#include "ir/tensor/data_file.h"
#include "passes/runtime/runtime_session.h"

namespace onnxopt {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFolderPrefix = ".onnxopt-pack-";

/// A descriptor that holds the folder's lock, or -1 if another run does.
int tryToLock(const fs::path& folder) {
  const int descriptor = ::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  if (descriptor < 0 || ::flock(descriptor, LOCK_EX | LOCK_NB) == 0) return descriptor;
  ::close(descriptor);
  return -1;
}

/// The runtime needs files with names, which a kill would leave. So the folder is locked while it
/// is in use, and the next run removes those that are not.
class TemporaryFolder {
 public:
  explicit TemporaryFolder(const fs::path& parent) {
    removeAbandoned(parent);
    std::string name = (parent / fmt::format("{}XXXXXX", kFolderPrefix)).string();
    if (::mkdtemp(name.data()) == nullptr) {
      throw Error(fmt::format("cannot create a temporary folder in {}: {}",
                              printable(parent.string()), std::generic_category().message(errno)));
    }
    path_ = name;
    lock_ = tryToLock(path_);
    std::error_code ignored;  // Writing the first file reports it.
    fs::create_directory(files(), ignored);
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() { remove(path_, lock_); }

  fs::path operator/(const fs::path& name) const { return files() / name; }

 private:
  /// One level down, because saving waits for the lock of the folder that it writes to.
  fs::path files() const { return path_ / "files"; }

  static void remove(const fs::path& folder, int lock) {
    std::error_code ignored;
    fs::remove_all(folder, ignored);
    if (lock >= 0) ::close(lock);
  }

  static void removeAbandoned(const fs::path& parent) {
    std::error_code ignored;
    for (const fs::path& entry : fs::directory_iterator(parent, ignored)) {
      if (!entry.filename().string().starts_with(kFolderPrefix)) continue;
      // An empty one may be another run's, which is about to lock it.
      if (fs::is_empty(entry, ignored)) continue;
      if (const int lock = tryToLock(entry); lock >= 0) remove(entry, lock);
    }
  }

  fs::path path_;
  int lock_ = -1;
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

std::vector<PackedCopy> packedCopiesOf(const Tensor& tensor) {
  std::vector<PackedCopy> copies;
  const auto* range = std::get_if<Tensor::FileRange>(&tensor.storage());
  if (range == nullptr || tensor.reference() == nullptr) return copies;
  for (const auto& [key, entry] : tensor.reference()->entries) {
    if (!key.starts_with("prepacked")) continue;
    if (auto copy = parseEntry(entry, range->file)) copies.push_back(std::move(*copy));
  }
  return copies;
}

/// What the runtime writes for `model`. Its data file is open, and no longer has a name.
std::unique_ptr<Model> passThroughRuntime(Model& model) {
  const TemporaryFolder folder(model.spillFolder.empty() ? fs::temp_directory_path()
                                                         : model.spillFolder);
  const SaveResult staged =
      saveModel(model, folder / "plain.onnx", {.externalData = ExternalData::External});
  if (!staged.missingLocations.empty()) {
    throw Error(fmt::format("--target needs the weights, and the data file {} is unavailable",
                            quote(staged.missingLocations.front())));
  }
  try {
    writePrepackedModel(folder / "plain.onnx", folder / "packed.onnx", "packed.data");
  } catch (const RuntimeRefusal& refusal) {
    throw Error(fmt::format("--target needs a model that ONNX Runtime loads: {}", refusal.what()));
  }
  return loadModel(folder / "packed.onnx");
}

/// Equal for equal tensors. The runtime renames and merges weights, so names cannot pair them.
std::string fingerprintOf(const Tensor& tensor) {
  constexpr uint64_t kSampledBytes = 256;
  const uint64_t size = std::min(tensor.byteSize(), kSampledBytes);
  const auto middle = tensor.bytes((tensor.byteSize() - size) / 2, size);
  return fmt::format("{} {}", tensor.byteSize(), middle ? middle->view() : "");
}

}  // namespace

PackedSave saveForOnnxRuntime(Model& model, const fs::path& path, SaveOptions options) {
  if (options.externalData == ExternalData::Inline) {
    throw UsageError("--target writes a data file; leave out --external-data=inline");
  }
  const auto packed = passThroughRuntime(model);
  std::multimap<std::string, const Tensor*> ours;
  for (const Value* constant : model.constants()) {
    const Tensor* tensor = constant->constant().get();
    if (tensor != nullptr && !constant->isUnused()) ours.emplace(fingerprintOf(*tensor), tensor);
  }
  PackedSave result;
  for (const Value* constant : packed->constants()) {
    const TensorPtr& theirs = constant->constant();
    const auto copies = theirs != nullptr ? packedCopiesOf(*theirs) : std::vector<PackedCopy>();
    if (copies.empty()) continue;
    const auto [first, last] = ours.equal_range(fingerprintOf(*theirs));
    const auto match = std::find_if(
        first, last, [&](const auto& entry) { return sameContents(*entry.second, *theirs); });
    if (match == last) continue;
    options.packedCopies[match->second] = copies;
    ours.erase(match);
    ++result.weights;
    for (const PackedCopy& copy : copies) {
      for (const TensorPtr& buffer : copy.buffers) result.bytes += buffer->byteSize();
    }
  }
  result.saved = saveModel(model, path, options);
  return result;
}

}  // namespace onnxopt
