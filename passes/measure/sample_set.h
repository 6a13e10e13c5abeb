#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ir/io/samples/samples.h"
#include "ir/support/error.h"

namespace onnxopt::measure {

/// A sample file that can be read, but does not suit the model's inputs.
class UnfitSample : public Error {
 public:
  using Error::Error;
};

/// The samples that `path` stands for: itself, or those in it if it is a folder of samples, in the
/// order of their names. Empty for a folder without any.
std::vector<std::filesystem::path> sampleFilesAt(const std::filesystem::path& path);

/// Inputs for a model. Files are read on demand, so only one is in memory at a time.
class SampleSet {
 public:
  enum class Inputs : uint8_t { All, Some };

  SampleSet() = default;
  /// Reads each file once to check it. A stack of rows for a model with a fixed batch becomes
  /// several samples. `model` must outlive the set. Throws Error, or UnfitSample if a file lacks
  /// one of the inputs that are `needed`.
  SampleSet(std::span<const std::filesystem::path> paths, const Model& model,
            Inputs needed = Inputs::All);

  /// Adds a sample that has no file.
  void add(NamedTensors feed, std::string description);

  /// Whether the samples are random numbers, which say little about the activations of real
  /// requests.
  bool isNoise() const { return isNoise_; }
  void markAsNoise() { isNoise_ = true; }

  size_t size() const { return entries_.size(); }
  bool empty() const { return entries_.empty(); }
  NamedTensors feed(size_t index) const;
  /// The sample's file, or what was generated. Safe to print.
  const std::string& description(size_t index) const { return entries_[index].description; }

 private:
  struct Entry {
    std::string description;
    /// Empty if `feed` holds the sample.
    std::filesystem::path file = {};
    /// Which batch of a stack it is.
    std::optional<int64_t> batch = {};
    NamedTensors feed = {};
  };

  void addFile(const std::filesystem::path& file, Inputs needed);
  const NamedTensors& contentsOf(const std::filesystem::path& file) const;

  const Model* model_ = nullptr;
  std::vector<Entry> entries_;
  bool isNoise_ = false;
  mutable std::filesystem::path lastFile_;
  mutable NamedTensors lastContents_;
};

}  // namespace onnxopt::measure
