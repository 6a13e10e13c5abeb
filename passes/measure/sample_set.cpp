#include "passes/measure/sample_set.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <utility>

#include "ir/tensor/movement.h"

namespace onnxopt::measure {
namespace {

namespace fs = std::filesystem;

bool isTestDataSet(const fs::path& folder) {
  std::error_code ignored;
  return fs::exists(folder / "input_0.pb", ignored) || fs::exists(folder / "output_0.pb", ignored);
}

bool isSampleFile(const fs::path& path) {
  // Finder leaves .DS_Store, and ._x.npz beside each file that it copies.
  if (path.filename().string().starts_with('.')) return false;
  const std::string extension = absl::AsciiStrToLower(path.extension().string());
  return extension == ".npz" || extension == ".npy" || isTestDataSet(path);
}

/// Arrays that hold the rows of several runs, one after another along their first axis.
class RowStack {
 public:
  RowStack(const NamedTensors& arrays, const Model& model) {
    std::vector<const Value*> dynamic;
    for (const Value* input : model.graph().inputs()) {
      const auto array = arrays.find(input->name);
      if (array == arrays.end() || input->rank().value_or(0) == 0) continue;
      const Ints& dims = array->second->dims();
      const int64_t fixed = input->shape()->front().constant().value_or(0);
      if (dims.size() == *input->rank() + 1) {
        addInput(input->name, dims[0], 1, /*dropsAxis=*/true);
      } else if (dims.size() == *input->rank() && fixed > 0 && dims[0] != fixed) {
        addInput(input->name, dims[0], fixed, /*dropsAxis=*/false);
      } else if (dims.size() == *input->rank() && fixed <= 0) {
        dynamic.push_back(input);
      }
    }
    const bool addsAxis = std::ranges::any_of(dropsAxis_, [](auto& each) { return each.second; });
    for (const Value* input : dynamic) {
      if (!addsAxis && rows_ > 0 && arrays.at(input->name)->dims()[0] == rows_)
        dropsAxis_[input->name] = false;
    }
  }

  /// 0 if the arrays are no stack.
  int64_t batches() const { return isConsistent_ ? (rows_ + batchSize_ - 1) / batchSize_ : 0; }

  /// The last batch is filled up with the first rows.
  NamedTensors batch(NamedTensors arrays, int64_t index) const {
    Ints rows(batchSize_);
    for (int64_t i = 0; i < batchSize_; ++i) rows[i] = ((index * batchSize_) + i) % rows_;
    for (const auto& [name, dropsAxis] : dropsAxis_) {
      TensorPtr& array = arrays.at(name);
      array = rowsOf(array, rows);
      if (dropsAxis) array = array->reshaped({array->dims().begin() + 1, array->dims().end()});
    }
    return arrays;
  }

 private:
  void addInput(const std::string& name, int64_t rows, int64_t batchSize, bool dropsAxis) {
    isConsistent_ &= dropsAxis_.empty() || (rows == rows_ && batchSize == batchSize_);
    rows_ = rows;
    batchSize_ = batchSize;
    dropsAxis_[name] = dropsAxis;
  }

  static TensorPtr rowsOf(const TensorPtr& array, const Ints& rows) {
    const auto* strings = array->strings();
    if (strings == nullptr) return gathered(array, 0, rows);
    Ints dims = array->dims();
    const int64_t width = array->elementCount() / std::exchange(dims[0], std::ssize(rows));
    std::vector<std::string> taken;
    for (const int64_t row : rows) {
      const auto first = strings->begin() + (row * width);
      taken.insert(taken.end(), first, first + width);
    }
    return Tensor::fromStrings(std::move(dims), std::move(taken));
  }

  int64_t rows_ = 0;
  int64_t batchSize_ = 1;
  bool isConsistent_ = true;
  /// For each stacked array: whether it has an axis more than its input.
  std::map<std::string, bool> dropsAxis_;
};

/// Why `feed` does not suit `model`, or empty.
std::string misfitOf(const NamedTensors& feed, const Model& model) try {
  checkSample(feed, model);
  return {};
} catch (const Error& error) {
  return error.what();
}

}  // namespace

std::vector<fs::path> sampleFilesAt(const fs::path& path) {
  std::error_code notAFolder;
  const fs::directory_iterator entries(path, notAFolder);
  if (notAFolder || isTestDataSet(path)) return {path};
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : entries) {
    if (isSampleFile(entry.path())) files.push_back(entry.path());
  }
  std::ranges::sort(files);
  return files;
}

SampleSet::SampleSet(std::span<const fs::path> paths, const Model& model, Inputs needed)
    : model_(&model) {
  for (const fs::path& path : paths) {
    const std::vector<fs::path> files = sampleFilesAt(path);
    if (files.empty()) {
      throw Error(fmt::format("{} holds no samples: no .npz or .npy file, and no input_0.pb",
                              printable(path.string())));
    }
    for (const fs::path& file : files) addFile(file, needed);
  }
}

void SampleSet::addFile(const fs::path& file, Inputs needed) {
  const std::string name = printable(file.string());
  const NamedTensors& arrays = contentsOf(file);
  const std::string misfit = misfitOf(arrays, *model_);
  const RowStack stack(arrays, *model_);
  if (stack.batches() > 0 && misfitOf(stack.batch(arrays, 0), *model_).empty()) {
    for (int64_t i = 0; i < stack.batches(); ++i)
      entries_.push_back(
          {fmt::format("{}, batch {} of {}", name, i + 1, stack.batches()), file, i});
  } else if (misfit.empty() || needed == Inputs::Some) {
    entries_.push_back({name, file});
  } else {
    throw UnfitSample(fmt::format("{}: {}", name, misfit));
  }
}

void SampleSet::add(NamedTensors feed, std::string description) {
  entries_.push_back({.description = std::move(description), .feed = std::move(feed)});
}

const NamedTensors& SampleSet::contentsOf(const fs::path& file) const {
  if (file == lastFile_) return lastContents_;
  lastFile_.clear();
  lastContents_.clear();
  lastContents_ = loadSample(file, *model_);
  lastFile_ = file;
  return lastContents_;
}

NamedTensors SampleSet::feed(size_t index) const {
  const Entry& entry = entries_[index];
  if (entry.file.empty()) return entry.feed;
  const NamedTensors& arrays = contentsOf(entry.file);
  return entry.batch ? RowStack(arrays, *model_).batch(arrays, *entry.batch) : arrays;
}

}  // namespace onnxopt::measure
