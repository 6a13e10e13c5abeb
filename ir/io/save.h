#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "ir/model.h"

namespace onnxopt {

namespace io {
class DataReaders;
}  // namespace io

enum class ExternalData : uint8_t { Auto, Copy, Inline, External, Share };

/// A weight in the layout that one of ONNX Runtime's kernels computes with.
struct PackedCopy {
  std::string key;
  std::vector<TensorPtr> buffers;
};

struct SaveResult {
  /// The model file, plus the external tensors that it refers to, present or not.
  uint64_t totalBytes = 0;
  /// The data file that was written, or empty.
  std::filesystem::path dataFile = {};
  /// The input's data files that the output refers to as well.
  std::vector<std::string> sharedLocations = {};
  /// The unavailable data files that the output still refers to.
  std::vector<std::string> missingLocations = {};
  /// Those of them whose name a file beside the output already has, which runtimes will read.
  /// Saving fails if that file may be the data of an older output or of another model.
  std::vector<std::string> occupiedLocations = {};
};

struct SaveOptions {
  ExternalData externalData = ExternalData::Auto;
  /// Works out the result, and writes nothing.
  bool dryRun = false;
  /// Called now and then with the bytes written so far and their total.
  std::function<void(uint64_t, uint64_t)> progress = {};
  /// These tensors go into the new data file in every mode, followed by their packed copies.
  std::map<const Tensor*, std::vector<PackedCopy>> packedCopies = {};
  /// What the models in the output's folder refer to. Saving reads them itself if this is null.
  const io::DataReaders* dataReaders = nullptr;
  /// Called when all is written aside and nothing is renamed yet, in a dry run too. What it throws
  /// leaves the older files as they were.
  std::function<void(const SaveResult&)> beforeCommit = {};
};

/// Writes the model and its data aside, then renames them into place. On failure, which throws
/// Error, the input and any earlier output are whole. Calls separateOutputs first.
/// It also fails if a file that the model was read from has changed since.
/// A path that ends in .onnxtxt gets ONNX's text syntax, or an Error if that would lose anything.
SaveResult saveModel(Model& model, const std::filesystem::path& path,
                     const SaveOptions& options = {});

/// A serialized ModelProto with all available data inside. Throws Error beyond 2 GiB.
std::string serializeModel(Model& model);

}  // namespace onnxopt
