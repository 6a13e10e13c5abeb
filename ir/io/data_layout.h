#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <filesystem>
#include <set>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "ir/io/data_ownership.h"
#include "ir/io/proto/tensor_encoder.h"
#include "ir/io/save.h"

namespace onnxopt::io {

/// Decides where each tensor of a model that is being saved goes: inside the model, into the new
/// data file, or nowhere because its reference still holds.
class DataLayout {
 public:
  struct Placed {
    TensorPtr tensor;
    uint64_t offset;
  };

  /// With `evictWeights`, those that were inside the model leave it too.
  /// Throws Error if `output` is one of the input's data files.
  DataLayout(const Model& model, const std::filesystem::path& output, const SaveOptions& options,
             DataOwnership& ownership, bool evictWeights);

  /// A PlaceTensor.
  ExternalEntries place(const TensorPtr& tensor, TensorRole role);

  /// The contents of the new data file, by offset.
  const std::vector<Placed>& placed() const { return placed_; }
  uint64_t dataFileSize() const { return dataFileSize_; }

  /// The data files of the model that is being replaced, apart from those that stay in use.
  std::set<std::filesystem::path> obsoleteFiles() const;

  /// What the tensors so far amount to, without the model file itself.
  const SaveResult& result() const { return result_; }

 private:
  /// The file or tensor that holds some bytes, their offset and their size.
  using Identity = std::tuple<const void*, uint64_t, uint64_t>;

  std::filesystem::path chooseDataPath() const;
  bool goesOutside(const Tensor& tensor, TensorRole role) const;
  ExternalEntries keepMissing(const Tensor& tensor);
  ExternalEntries share(const Tensor& tensor, const std::string& location);
  ExternalEntries copy(const TensorPtr& tensor, std::span<const PackedCopy> packedCopies = {});
  /// Returns the tensor's offset in the new data file.
  uint64_t append(const TensorPtr& tensor);

  const Model& model_;
  const SaveOptions& options_;
  std::filesystem::path output_;
  DataOwnership& ownership_;
  bool evictWeights_;
  bool hasExternalWeights_ = false;
  /// The real paths of the input's data files, and of the places where unavailable ones would
  /// complete the output.
  std::set<std::filesystem::path> protectedPaths_;
  bool isBesideInput_;
  /// The input's data files that the output may refer to, with their locations.
  absl::flat_hash_map<const DataFile*, std::string> shareable_;

  absl::flat_hash_map<Identity, uint64_t> offsets_;
  absl::flat_hash_set<std::tuple<std::string, uint64_t, uint64_t>> counted_;
  absl::flat_hash_set<std::string> noted_;
  std::vector<Placed> placed_;
  uint64_t dataFileSize_ = 0;
  SaveResult result_;
};

/// Where in a data file a tensor of `size` bytes starts, if the one before it ends at `end`.
uint64_t alignedOffset(uint64_t end, uint64_t size);

ExternalEntries entriesFor(std::string location, uint64_t offset, uint64_t length);

/// Whether saving `model` to `output` replaces the file that it was loaded from.
bool isInPlace(const Model& model, const std::filesystem::path& output);

}  // namespace onnxopt::io
