#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>

// Whose a data file is. Nothing in a data file says so, so this reads the models beside it.

namespace onnxopt::io {

/// Whether `path` ends in .onnx, in any letter case.
bool isModelName(const std::filesystem::path& path);

/// Whether `file` is MODEL.data or MODEL.N.data, as onnxopt writes, or Optimum's MODEL_data.
bool isDataNameOf(const std::filesystem::path& model, const std::filesystem::path& file);

/// Which models refer to which data files, present or not.
class DataReaders {
 public:
  /// Reads the references of each .onnx file in `folder`, and skips files that it cannot parse.
  void addFolder(const std::filesystem::path& folder);

  bool isRead(const std::filesystem::path& data) const;
  bool isReadByOtherThan(const std::filesystem::path& data,
                         const std::filesystem::path& model) const;

 private:
  /// The models by data file, all as real paths.
  std::map<std::filesystem::path, std::set<std::filesystem::path>> readers_;
};

/// The data files around the path that a model is about to be saved to.
class DataOwnership {
 public:
  /// Without `readers`, the output's folder is read on first need.
  DataOwnership(std::filesystem::path output, const DataReaders* readers);

  bool isReadByAnotherModel(const std::filesystem::path& data);

  /// The data files of the model that is being replaced: those that it refers to, that are named
  /// after it, and that no other model reads. Only these may be replaced or deleted.
  std::set<std::filesystem::path> olderDataFiles();

 private:
  std::filesystem::path output_;
  const DataReaders* givenReaders_;
  std::optional<DataReaders> ownReaders_;
};

}  // namespace onnxopt::io
