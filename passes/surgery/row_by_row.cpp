#include "passes/surgery/row_by_row.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/support/error.h"
#include "ir/tensor/movement.h"

namespace onnxopt::surgery {
namespace {

TensorPtr orRefuse(TensorPtr tensor, const std::string& name) {
  if (tensor == nullptr) throw Error("cannot compare the rows of " + quote(name) + " one by one");
  return tensor;
}

int64_t rowCountOf(const NamedTensors& feed, const FreedDimension& dimension) {
  const auto& [input, axis] = *dimension.inputs.begin();
  return feed.at(input)->dims().at(axis);
}

/// The rows from `first` on. Where too few are left, the last one fills in.
NamedTensors groupOf(NamedTensors feed, const FreedDimension& dimension, int64_t first) {
  const int64_t last = rowCountOf(feed, dimension) - 1;
  Ints rows(dimension.size);
  for (int64_t i = 0; i < dimension.size; ++i) rows[i] = std::min(first + i, last);
  for (const auto& [name, axis] : dimension.inputs)
    feed[name] = orRefuse(gathered(feed.at(name), axis, rows), name);
  return feed;
}

NamedTensors runInGroups(IsolatedSession& session, const NamedTensors& feed,
                         std::span<const FreedDimension> dimensions) {
  if (dimensions.empty()) return session.run(feed);
  const FreedDimension& dimension = dimensions.back();
  const int64_t rows = rowCountOf(feed, dimension);
  if (rows == 0) throw Error("a sample has no rows along " + quote(dimension.name));
  NamedTensors results;
  std::map<std::string, std::vector<TensorPtr>> parts;
  for (int64_t first = 0; first < rows; first += dimension.size) {
    results = runInGroups(session, groupOf(feed, dimension, first),
                          dimensions.first(dimensions.size() - 1));
    for (const auto& [name, axis] : dimension.outputs) parts[name].push_back(results.at(name));
  }
  for (const auto& [name, axis] : dimension.outputs) {
    const int64_t step = results.at(name)->dims().at(axis) / dimension.size;
    results[name] = sliced(orRefuse(concatenated(parts[name], axis), name), axis, 0, rows * step);
  }
  return results;
}

class RowByRow : public IntendedChange {
 public:
  RowByRow(std::unique_ptr<Model> fixed, std::vector<FreedDimension> dimensions)
      : fixed_(std::move(fixed)), dimensions_(std::move(dimensions)) {}

  void replaceExpected(const measure::Runner& runner, const NamedTensors& feed,
                       NamedTensors& expected, std::vector<std::string>& notes) const override {
    IsolatedSession session = runner.load("running the original row by row", *fixed_);
    for (auto& [name, tensor] : runInGroups(session, feed, dimensions_)) {
      if (expected.contains(name)) expected[name] = std::move(tensor);
    }
    for (const FreedDimension& dimension : dimensions_) {
      const int64_t rows = rowCountOf(feed, dimension);
      std::string note = fmt::format(
          "{}={} {}", printable(dimension.name), rows,
          rows == dimension.size
              ? "is the old size, so that sample shows nothing about others"
              : fmt::format("was compared with the original, run on {} at a time", dimension.size));
      if (std::ranges::count(notes, note) == 0) notes.push_back(std::move(note));
    }
  }

 private:
  std::unique_ptr<Model> fixed_;
  std::vector<FreedDimension> dimensions_;
};

}  // namespace

std::shared_ptr<const IntendedChange> compareRowByRow(std::unique_ptr<Model> fixed,
                                                      std::vector<FreedDimension> dimensions) {
  return std::make_shared<RowByRow>(std::move(fixed), std::move(dimensions));
}

}  // namespace onnxopt::surgery
