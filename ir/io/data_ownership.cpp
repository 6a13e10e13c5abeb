#include "ir/io/data_ownership.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/strip.h>

#include <algorithm>

#include "ir/io/external_files.h"
#include "ir/io/proto/external_tensors.h"
#include "ir/io/staged_file.h"

namespace onnxopt::io {
namespace {

namespace fs = std::filesystem;

/// The data files that the model at `path` refers to. None if that is not a readable model.
std::set<fs::path> referencedFiles(const fs::path& path) {
  std::set<std::string> locations;
  if (std::error_code error; !fs::is_regular_file(path, error)) return {};
  try {
    FileImage image(DataFile::open(path));
    forEachExternalTensor(Message(image.whole(), &image), [&](const ExternalEntries& entries) {
      locations.insert(entryValue(entries, "location"));
    });
  } catch (const Error&) {
    return {};
  }
  std::set<fs::path> files;
  for (const std::string& location : locations)
    files.insert(path.parent_path() / normalLocation(location));
  return files;
}

}  // namespace

bool isModelName(const fs::path& path) { return absl::EndsWithIgnoreCase(path.native(), ".onnx"); }

bool isDataNameOf(const fs::path& model, const fs::path& file) {
  const fs::path normalFile = file.lexically_normal();
  std::string_view rest = normalFile.native();
  if (!absl::ConsumePrefix(&rest, model.lexically_normal().native())) return false;
  if (rest == ".data" || rest == "_data") return true;
  return absl::ConsumePrefix(&rest, ".") && absl::ConsumeSuffix(&rest, ".data") && !rest.empty() &&
         std::ranges::all_of(rest, absl::ascii_isdigit);
}

void DataReaders::addFolder(const fs::path& folder) {
  for (const fs::path& model : listFolder(folder)) {
    if (!isModelName(model)) continue;
    for (const fs::path& data : referencedFiles(model))
      readers_[resolved(data)].insert(resolved(model));
  }
}

bool DataReaders::isRead(const fs::path& data) const { return readers_.contains(resolved(data)); }

bool DataReaders::isReadByOtherThan(const fs::path& data, const fs::path& model) const {
  const auto found = readers_.find(resolved(data));
  // If `model` is a link, its target stays when it is replaced, and so counts as another model.
  return found != readers_.end() &&
         found->second.size() > found->second.count(realFolderOf(model) / model.filename());
}

DataOwnership::DataOwnership(fs::path output, const DataReaders* readers)
    : output_(std::move(output)), givenReaders_(readers) {}

bool DataOwnership::isReadByAnotherModel(const fs::path& data) {
  if (givenReaders_ != nullptr) return givenReaders_->isReadByOtherThan(data, output_);
  if (!ownReaders_) ownReaders_.emplace().addFolder(realFolderOf(output_));
  return ownReaders_->isReadByOtherThan(data, output_);
}

std::set<fs::path> DataOwnership::olderDataFiles() {
  std::set<fs::path> files = referencedFiles(output_);
  for (const fs::path& hidden : StagedFile::hiddenVersionsOf(output_))
    files.merge(referencedFiles(hidden));
  std::erase_if(files, [&](const fs::path& file) {
    // MODEL_data is an exporter's, and not ours to delete.
    return !isDataNameOf(output_, file) || file.extension() != ".data" ||
           isReadByAnotherModel(file);
  });
  return files;
}

}  // namespace onnxopt::io
