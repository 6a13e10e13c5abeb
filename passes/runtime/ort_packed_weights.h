#pragma once

#include "ir/io/save.h"

namespace onnxopt {

struct PackedSave {
  SaveResult saved;
  /// The weights that have packed copies, and the size of those copies.
  size_t weights = 0;
  uint64_t bytes = 0;
};

/// saveModel, with the copies that ONNX Runtime's CPU kernels pack of the weights added to the data
/// file. The graph is ours and not the runtime's. Throws Error if data is missing or the runtime
/// refuses the model, and UsageError for ExternalData::Inline. `onPacked` hears the figures before
/// saving begins.
PackedSave saveForOnnxRuntime(Model& model, const std::filesystem::path& path,
                              SaveOptions options = {},
                              const std::function<void(const PackedSave&)>& onPacked = {});

}  // namespace onnxopt
