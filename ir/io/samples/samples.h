#pragma once

#include <filesystem>
#include <map>
#include <string>

#include "ir/model.h"

namespace onnxopt {

/// The inputs or the outputs of one run.
using NamedTensors = std::map<std::string, TensorPtr>;

/// Reads a NumPy .npy file. Throws Error.
TensorPtr loadNpy(const std::filesystem::path& path);

/// Reads an .npz file, or a test_data_set folder, whose unnamed tensors go to the inputs of `model`
/// by position. Throws Error.
NamedTensors loadSample(const std::filesystem::path& path, const Model& model);

}  // namespace onnxopt
