#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <string_view>

#include "ir/model.h"

// The user's own measure of a model: a command that prints a score, of which more is better.

namespace onnxopt::measure {

/// In the words of such a command, it stands for the model's path.
inline constexpr std::string_view kModelPlaceholder = "{}";

/// Runs `command`, without a shell, and returns the number on the last line of its output.
/// Throws Error if it fails or prints no number.
double scoreFile(std::span<const std::string> command, const std::filesystem::path& model);

/// scoreFile, on a temporary copy of `model`.
double scoreModel(std::span<const std::string> command, Model& model);

}  // namespace onnxopt::measure
