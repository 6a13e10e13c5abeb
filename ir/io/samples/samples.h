#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "ir/model.h"

namespace onnxopt {

/// The inputs or the outputs of one run.
using NamedTensors = std::map<std::string, TensorPtr>;

/// Reads a NumPy .npy file. Throws Error.
TensorPtr loadNpy(const std::filesystem::path& path);

/// `tensor` as `dtype`, or null unless every element survives. A float may round, but not overflow.
TensorPtr convertedIfItFits(const Tensor& tensor, DType dtype);

/// Reads an .npz or .npy file, or a test_data_set folder, whose unnamed tensors go to the inputs of
/// `model` by position. A lone array without a name goes to the only input. Each is converted to
/// its input's type if its values fit. Throws Error.
NamedTensors loadSample(const std::filesystem::path& path, const Model& model);

/// Throws Error, which names the arrays and the inputs, unless `sample` has an array of the right
/// type and shape for every tensor that `model` requires.
void checkSample(const NamedTensors& sample, const Model& model);

/// The arrays of `sample` that are for no input of `model`.
std::vector<std::string> unreadArrays(const NamedTensors& sample, const Model& model);

}  // namespace onnxopt
