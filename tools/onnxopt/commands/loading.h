#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "ir/model.h"

namespace onnxopt::cli {

/// Loads a model that is never destroyed: the process is about to end, and freeing a million nodes
/// one by one would only delay that.
std::unique_ptr<Model>& loadUntilExit(const std::filesystem::path& path);

/// The data file that `model` means by `location`.
std::filesystem::path dataPathOf(const std::filesystem::path& model, const std::string& location);

/// The model's file, then each data file that it refers to, present or not.
std::vector<std::filesystem::path> filesOf(const Model& model);

}  // namespace onnxopt::cli
