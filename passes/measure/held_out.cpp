#include "passes/measure/held_out.h"

#include "passes/measure/sample_set.h"

namespace onnxopt::measure {

SampleSplit splitSamples(std::span<const std::filesystem::path> paths, size_t period) {
  SampleSplit split;
  for (const std::filesystem::path& path : paths) {
    std::vector<std::filesystem::path> files = sampleFilesAt(path);
    // An empty folder stays, to be refused by whoever reads the samples.
    if (files.empty()) files.push_back(path);
    for (const std::filesystem::path& file : files) {
      split.all.push_back(file);
      (split.all.size() % period == 0 ? split.heldOut : split.used).push_back(file);
    }
  }
  return split;
}

}  // namespace onnxopt::measure
