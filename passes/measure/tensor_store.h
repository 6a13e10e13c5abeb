#pragma once

#include <filesystem>
#include <memory>

#include "ir/io/samples/samples.h"

namespace onnxopt::measure {

/// Moves the outputs of runs to a nameless file, so that memory does not grow with the samples.
class TensorStore {
 public:
  /// The file goes where `model` spills its weights.
  explicit TensorStore(const Model& model) : folder_(model.spillFolder) {}

  /// The same tensors, with their bytes on disk. Throws Error.
  NamedTensors keep(NamedTensors tensors);

 private:
  std::filesystem::path folder_;
  std::shared_ptr<DataFile> file_;
};

}  // namespace onnxopt::measure
