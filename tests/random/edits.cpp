#include "tests/random/edits.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "ir/clone.h"
#include "ir/ops/operands.h"
#include "ir/support/error.h"
#include "ir/tensor/movement.h"
#include "passes/surgery/interface_edits.h"
#include "passes/verify/verify.h"
#include "tests/random/generator.h"

namespace onnxopt::testing {
namespace {

/// One fixed axis of an input, and mostly the same axis of the others that have its size.
std::vector<surgery::InputAxis> someFixedAxes(const Graph& graph, Random& random) {
  if (graph.inputs().empty()) return {};
  const auto sizeOf = [](const Value* input, size_t axis) {
    const std::optional<Dims>& shape = input->declared->type.shape;
    return shape && axis < shape->size() ? (*shape)[axis] : Dim();
  };
  const Value* first = random.oneIn(2) ? graph.inputs().front() : random.among(graph.inputs());
  const int64_t axis = random.oneIn(2) ? 0 : random.between(0, 3);
  const Dim size = sizeOf(first, axis);
  if (!size.isConstant() || !size.isPositive()) return {};
  std::vector<surgery::InputAxis> axes;
  for (const Value* input : graph.inputs()) {
    if (input == first || (sizeOf(input, axis) == size && !random.oneIn(4)))
      axes.push_back({input->name, axis});
  }
  return axes;
}

/// `feed` with other numbers behind its own along `axes`. Absent if it has not got them all.
std::optional<NamedTensors> doubled(NamedTensors feed, std::span<const surgery::InputAxis> axes,
                                    Random& random) {
  for (const auto& [name, axis] : axes) {
    if (!feed.contains(name)) return std::nullopt;
    const TensorPtr& old = feed.at(name);
    // Integers may be indices, so they only repeat.
    const TensorPtr more = isFloat(old->dtype()) ? random.tensor(old->dtype(), old->dims()) : old;
    feed[name] = concatenated(std::vector{old, more}, axis);
  }
  return feed;
}

/// One entry of a NumPy index.
struct AxisIndex {
  std::optional<int64_t> position = {};
  std::optional<int64_t> start = {};
  std::optional<int64_t> stop = {};
  int64_t step = 1;

  std::string text() const {
    const auto bound = [](std::optional<int64_t> at) { return at ? std::to_string(*at) : ""; };
    return position ? bound(position) : fmt::format("{}:{}:{}", bound(start), bound(stop), step);
  }

  /// Empty for a position that is out of range.
  Ints indicesFor(int64_t size) const {
    if (position) return *position >= -size && *position < size ? Ints{*position} : Ints();
    const int64_t low = step > 0 ? 0 : -1;
    const int64_t high = size + low;
    const auto clamped = [&](std::optional<int64_t> at, int64_t fallback) {
      return at ? std::clamp(*at < 0 ? *at + size : *at, low, high) : fallback;
    };
    const int64_t end = clamped(stop, step > 0 ? high : low);
    Ints indices;
    for (int64_t i = clamped(start, step > 0 ? low : high); (end - i) * step > 0; i += step)
      indices.push_back(i);
    return indices;
  }
};

AxisIndex someIndex(bool hasSteps, Random& random) {
  if (random.oneIn(2)) return {};
  if (random.oneIn(3)) return {.position = random.between(-2, 1)};
  const auto bound = [&] {
    return random.oneIn(2) ? std::optional(random.between(-5, 5)) : std::nullopt;
  };
  return {
      .start = bound(), .stop = bound(), .step = hasSteps ? random.among({1, 1, 2, -1, -2}) : 1};
}

/// Null if the index keeps nothing of an axis.
TensorPtr indexed(TensorPtr tensor, std::span<const AxisIndex> index) {
  for (size_t axis = index.size(); axis-- > 0;) {
    const Ints indices = index[axis].indicesFor(tensor->dims()[axis]);
    if (indices.empty()) return nullptr;
    tensor = gathered(tensor, axis, indices);
    Ints dims = tensor->dims();
    if (index[axis].position) dims.erase(dims.begin() + static_cast<int64_t>(axis));
    tensor = tensor->reshaped(dims);
  }
  return tensor;
}

}  // namespace

void freeSomeAxis(std::unique_ptr<Model>& model, std::vector<Run>& runs, Random& random) {
  const std::vector<surgery::InputAxis> axes = someFixedAxes(model->graph(), random);
  if (axes.empty() || model->graph().name == kEncoderName) return;
  std::unique_ptr<Model> freed = cloneModel(*model);
  std::vector<std::shared_ptr<const IntendedChange>> checks;
  try {
    surgery::applyInterfaceEdits(*freed, {.freeDimensions = {{"freed", axes}}}, checks);
  } catch (const Error&) {
    return;
  }
  model = std::move(freed);
  const std::optional<NamedTensors> feed = doubled(runs.front().feed, axes, random);
  if (!feed) return;
  NamedTensors actual = load(*model, RuntimeSession::Purpose::Inference)->run(*feed);
  Run larger{*feed, actual};
  std::vector<std::string> notes;
  // For rows, this puts what the original gives for each half in the place of the outputs.
  for (const auto& check : checks) check->reconcile(*feed, larger.outputs, actual, notes);
  runs.push_back(std::move(larger));
}

void sliceSomeOutput(const Model& model, PassOptions& options, std::vector<Run>& runs,
                     Random& random) {
  const Graph& graph = model.graph();
  const size_t chosen = random.below(graph.outputCount());
  const Value* output = graph.output(chosen);
  const std::string& name = graph.outputInfo(chosen).name;
  if (!isNumeric(output->dtype()) || output->rank() < 1 || output->isInput()) return;
  for (size_t i = 0; i < graph.outputCount(); ++i) {
    if (i != chosen && graph.outputInfo(i).name == name) return;
  }
  std::vector<AxisIndex> index(1 + random.below(*output->rank()));
  std::vector<std::string> texts;
  for (AxisIndex& entry : index) {
    entry = someIndex(model.opset() >= 10, random);
    texts.push_back(entry.text());
  }
  std::vector<Run> sliced;
  for (Run run : runs) {
    TensorPtr& expected = run.outputs.at(name);
    expected = expected->rank() == output->rank() ? indexed(expected, index) : nullptr;
    if (expected != nullptr) sliced.push_back(std::move(run));
  }
  if (sliced.empty()) return;
  runs = std::move(sliced);
  options.outputSlices[name] = fmt::format("{}", fmt::join(texts, ","));
}

}  // namespace onnxopt::testing
