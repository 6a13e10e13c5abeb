#include "passes/surgery/old_size_check.h"

#include <algorithm>

#include "ir/tensor/movement.h"
#include "passes/measure/runner.h"

namespace onnxopt::surgery {
namespace {

class OldSizeCheck : public IntendedChange {
 public:
  OldSizeCheck(std::unique_ptr<Model> fixed, std::vector<FreedDimension> dimensions,
               std::shared_ptr<const IntendedChange> next)
      : fixed_(std::move(fixed)), dimensions_(std::move(dimensions)), next_(std::move(next)) {}

  void adjustSample(NamedTensors& feed, size_t index) const override {
    if (index > 0) return;
    for (const FreedDimension& dimension : dimensions_) {
      for (const auto& [name, axis] : dimension.inputs) {
        TensorPtr& tensor = feed.at(name);
        const int64_t given = std::max<int64_t>(tensor->dims().at(axis), 1);
        Ints positions(dimension.size);
        for (int64_t i = 0; i < dimension.size; ++i) positions[i] = i % given;
        if (TensorPtr tiled = gathered(tensor, axis, positions)) tensor = std::move(tiled);
      }
    }
  }

  void replaceExpected(const measure::Runner& runner, const NamedTensors& feed,
                       NamedTensors& expected, std::vector<std::string>& notes) const override {
    if (next_ != nullptr) next_->replaceExpected(runner, feed, expected, notes);
    const bool isOld = hasOldSizes(feed);
    if (isOld) {
      for (auto& [name, tensor] :
           runner.load("running the original at its size", *fixed_).run(feed)) {
        if (expected.contains(name)) expected[name] = std::move(tensor);
      }
    }
    std::string note = isOld ? "The old size was compared with the original"
                             : "Other picture sizes were run, but the original cannot judge them";
    if (std::ranges::count(notes, note) == 0) notes.push_back(std::move(note));
  }

 private:
  bool hasOldSizes(const NamedTensors& feed) const {
    return std::ranges::all_of(dimensions_, [&](const FreedDimension& dimension) {
      return std::ranges::all_of(dimension.inputs, [&](const auto& input) {
        return feed.at(input.first)->dims().at(input.second) == dimension.size;
      });
    });
  }

  std::unique_ptr<Model> fixed_;
  std::vector<FreedDimension> dimensions_;
  std::shared_ptr<const IntendedChange> next_;
};

}  // namespace

std::shared_ptr<const IntendedChange> compareAtOldSize(std::unique_ptr<Model> fixed,
                                                       std::vector<FreedDimension> dimensions,
                                                       std::shared_ptr<const IntendedChange> next) {
  return std::make_shared<OldSizeCheck>(std::move(fixed), std::move(dimensions), std::move(next));
}

}  // namespace onnxopt::surgery
