#pragma once

#include <filesystem>
#include <span>
#include <vector>

namespace onnxopt::measure {

/// Sample files, each list in the order in which they were given.
struct SampleSplit {
  std::vector<std::filesystem::path> all = {};
  std::vector<std::filesystem::path> used = {};
  std::vector<std::filesystem::path> heldOut = {};
};

/// Holds out the last of every `period` files that `paths` stand for.
SampleSplit splitSamples(std::span<const std::filesystem::path> paths, size_t period);

}  // namespace onnxopt::measure
