#include "ir/io/shared_weights.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>
#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <map>

#include "ir/io/content_hash.h"
#include "ir/io/data_layout.h"
#include "ir/io/data_ownership.h"
#include "ir/io/external_files.h"
#include "ir/io/proto/external_tensors.h"
#include "ir/io/staged_file.h"

namespace onnxopt::io {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSharedPrefix = "weights-";
constexpr std::string_view kSharedSuffix = ".data";
constexpr size_t kSharedDigits = 32;

class WeightSharer {
 public:
  WeightSharer(const fs::path& folder, std::span<const SharingModel> models)
      : folder_(folder), models_(models), members_(models.size()) {}

  SharedWeights run() {
    for (size_t i = 0; i < models_.size(); ++i) readModel(i);
    std::map<std::set<size_t>, std::vector<Blob*>> byUsers;
    for (Blob& blob : blobs_) byUsers[blob.users].push_back(&blob);
    result_.dataFiles.resize(models_.size());
    for (const auto& [users, blobs] : byUsers) {
      const std::string name = stageDataFile(blobs);
      for (const size_t user : users) result_.dataFiles[user].emplace(name);
    }
    for (size_t i = 0; i < models_.size(); ++i) stageModel(i);
    commit();
    return result_;
  }

 private:
  /// The bytes of one or more tensors.
  struct Blob {
    std::string hash;
    Tensor::FileRange source;
    /// Indices into `models_`.
    std::set<size_t> users = {};
    /// Where the models will find it.
    ExternalEntries entries = {};
  };

  struct Reference {
    const Blob* blob;
    ExternalEntries oldEntries;
  };

  struct Member {
    std::shared_ptr<const DataFile> file;
    std::vector<Reference> references;
  };

  void readModel(size_t index) {
    const SharingModel& model = models_[index];
    Member& member = members_[index];
    member.file = DataFile::open(model.source);
    FileImage image(member.file);
    ExternalFiles files(model.source);
    forEachExternalTensor(Message(image.whole(), &image), [&](const ExternalEntries& entries) {
      const std::string location = entryValue(entries, "location");
      Blob& blob = blobOf(rangeOf(entries, files, model.source));
      if (blob.users.insert(index).second) result_.separateBytes += blob.source.size;
      if (model.source == model.target) intactFiles_.insert(location);
      member.references.push_back({&blob, entries});
    });
  }

  static Tensor::FileRange rangeOf(const ExternalEntries& entries, ExternalFiles& files,
                                   const fs::path& model) {
    const std::string location = entryValue(entries, "location");
    uint64_t offset = 0;
    uint64_t length = 0;
    if (absl::SimpleAtoi(entryValue(entries, "offset"), &offset) &&
        absl::SimpleAtoi(entryValue(entries, "length"), &length)) {
      if (const auto range = files.find(location, offset, length)) return *range;
    }
    throw Error(fmt::format("{}: its data file {} changed meanwhile; run again",
                            printable(model.string()), quote(location)));
  }

  Blob& blobOf(const Tensor::FileRange& range) {
    // Models that share already would otherwise have their common bytes read once for each.
    Blob*& known = byRange_[{range.file->path().string(), range.offset, range.size}];
    if (known != nullptr) return *known;
    std::string hash = contentHash(range);
    Blob*& equal = byHash_[hash];
    if (equal == nullptr) equal = &blobs_.emplace_back(Blob{std::move(hash), range});
    known = equal;
    return *equal;
  }

  /// Lays `blobs` out in one file, and returns its name.
  std::string stageDataFile(const std::vector<Blob*>& blobs) {
    std::vector<uint64_t> offsets;
    std::string contents;
    uint64_t end = 0;
    for (const Blob* blob : blobs) {
      offsets.push_back(alignedOffset(end, blob->source.size));
      end = offsets.back() + blob->source.size;
      contents += fmt::format("{} {}\n", offsets.back(), blob->hash);
    }
    std::string name = fmt::format("{}{}{}", kSharedPrefix, contentHash(contents), kSharedSuffix);
    // Any other file of this name may be damaged, and writing it again changes no model.
    StagedFile* file =
        intactFiles_.contains(name) ? nullptr : &staged_.emplace_back(folder_ / name);
    for (size_t i = 0; i < blobs.size(); ++i) {
      blobs[i]->entries = entriesFor(name, offsets[i], blobs[i]->source.size);
      result_.storedBytes += blobs[i]->source.size;
      if (file == nullptr) continue;
      file->padTo(offsets[i]);
      file->write(blobs[i]->source);
    }
    if (file != nullptr) file->seal();
    return name;
  }

  void stageModel(size_t index) {
    const std::vector<Reference>& references = members_[index].references;
    const auto stays = [](const Reference& each) { return each.oldEntries == each.blob->entries; };
    if (models_[index].source == models_[index].target && std::ranges::all_of(references, stays))
      return;
    FileImage image(members_[index].file);
    size_t next = 0;
    StagedFile& file = staged_.emplace_back(models_[index].target);
    withExternalEntries(Message(image.whole(), &image), [&] {
      return references.at(next++).blob->entries;
    }).writeTo(file);
    file.seal();
  }

  void commit() {
    DataReaders readers;
    readers.addFolder(folder_);
    std::set<fs::path> obsolete;
    for (const SharingModel& model : models_)
      obsolete.merge(DataOwnership(model.target, &readers).olderDataFiles());
    for (const Member& member : members_) member.file->requireUnchanged();
    StagedFile::commitAll(staged_);
    std::error_code ignored;
    for (const fs::path& file : obsolete) fs::remove(file, ignored);
  }

  const fs::path& folder_;
  std::span<const SharingModel> models_;
  std::vector<Member> members_;
  /// In the order of first use, so that the same models always give the same files.
  std::deque<Blob> blobs_;
  absl::flat_hash_map<std::string, Blob*> byHash_;
  std::map<std::tuple<std::string, uint64_t, uint64_t>, Blob*> byRange_;
  /// The data files of the models that are in place already.
  std::set<std::string> intactFiles_;
  std::deque<StagedFile> staged_;
  SharedWeights result_;
};

}  // namespace

SharedWeights shareWeights(const fs::path& folder, std::span<const SharingModel> models) {
  std::error_code stagingReportsIt;
  fs::create_directories(folder, stagingReportsIt);
  const FolderLock lock(folder);
  return WeightSharer(folder, models).run();
}

bool isSharedWeightsName(const fs::path& file) {
  const std::string name = file.filename();
  std::string_view hash = name;
  return absl::ConsumePrefix(&hash, kSharedPrefix) && absl::ConsumeSuffix(&hash, kSharedSuffix) &&
         hash.size() == kSharedDigits && std::ranges::all_of(hash, absl::ascii_isxdigit);
}

void removeUnusedSharedWeights(const fs::path& folder) {
  const FolderLock lock(folder);
  std::vector<fs::path> files = listFolder(folder);
  std::erase_if(files, [](const fs::path& file) {
    return !isSharedWeightsName(file) && !isSharedWeightsName(StagedFile::targetOfHidden(file));
  });
  if (files.empty()) return;
  DataReaders readers;
  readers.addFolder(folder);
  std::error_code ignored;
  for (const fs::path& file : files) {
    if (!readers.isRead(file)) fs::remove(file, ignored);
  }
}

}  // namespace onnxopt::io
