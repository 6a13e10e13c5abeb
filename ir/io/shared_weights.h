#pragma once

#include <cstdint>
#include <filesystem>
#include <set>
#include <span>
#include <vector>

// Stores each tensor once for the models of a folder.
//
// Tensors that the same models use go into one file, which is named after its contents. So a name
// never comes to mean other bytes, and a model needs no file that holds anything it does not use.

namespace onnxopt::io {

struct SharingModel {
  /// A model that onnxopt saved, with all its data intact and without packed copies.
  std::filesystem::path source;
  /// Where it is to be. This may be `source`.
  std::filesystem::path target;
};

struct SharedWeights {
  /// The names of each model's data files.
  std::vector<std::set<std::filesystem::path>> dataFiles = {};
  /// What the tensors would take if each model had its own, and what they take.
  uint64_t separateBytes = 0;
  uint64_t storedBytes = 0;
};

/// All targets lie in `folder`. Everything is written aside before the first file is renamed into
/// place, and data files come first. Throws Error.
SharedWeights shareWeights(const std::filesystem::path& folder,
                           std::span<const SharingModel> models);

/// Whether `file` is named as shareWeights names its data files.
bool isSharedWeightsName(const std::filesystem::path& file);

/// Deletes the files of shareWeights that no model in `folder` refers to.
void removeUnusedSharedWeights(const std::filesystem::path& folder);

}  // namespace onnxopt::io
