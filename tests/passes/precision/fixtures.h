#pragma once

#include <algorithm>
#include <random>

#include "ir/invariants.h"
#include "ir/shape/inference.h"
#include "passes/measure/deviation.h"
#include "passes/verify/instruments.h"
#include "tests/support/reference_session.h"
#include "tests/support/text_models.h"

namespace onnxopt::precision::tests {

using namespace testing;

/// Numbers between -`bound` and `bound`.
inline std::vector<double> noiseOf(int64_t count, double bound, unsigned seed) {
  std::mt19937 engine(seed);
  std::vector<double> numbers(count);
  for (double& number : numbers) number = bound * (static_cast<double>(engine() % 2001) / 1000 - 1);
  return numbers;
}

inline TensorPtr noise(const Ints& dims, double bound = 1, unsigned seed = 0) {
  return Tensor::fromDoubles(DType::Float, dims, noiseOf(*elementCountOf(dims), bound, seed));
}

inline TensorPtr floats(Ints dims, const std::vector<double>& numbers) {
  return Tensor::fromDoubles(DType::Float, std::move(dims), numbers);
}

inline Value* constantNamed(const Model& model, std::string_view name) {
  const std::vector<Value*> constants = model.constants();
  const auto found = std::ranges::find(constants, name, &Value::name);
  REQUIRE(found != constants.end());
  return *found;
}

inline void setWeight(Model& model, const std::string& name, TensorPtr tensor) {
  Value* old = constantNamed(model, name);
  old->replaceAllUsesWith(model.addConstant(std::move(tensor), name));
  model.eraseConstant(*old);
}

/// The inputs whose names start with 'w' become constants of noise.
inline std::unique_ptr<Model> modelWithWeights(const std::string& graph, int opset = 18) {
  auto model = modelWithGraph(graph, opset);
  std::vector<Value*> weights;
  for (Value* input : model->graph().inputs()) {
    if (!input->name.starts_with('w')) continue;
    weights.push_back(input);
    const Ints dims = *constantsOf(*input->shape());
    const auto numbers = noiseOf(*elementCountOf(dims), 0.2, weights.size());
    input->replaceAllUsesWith(
        model->addConstant(Tensor::fromDoubles(input->dtype(), dims, numbers), input->name));
  }
  model->graph().eraseInputs(weights);
  return model;
}

/// No other pass runs.
inline PassOptions only(Precision type, std::vector<std::string> keep = {}) {
  return {.passes = {"none"},
          .precision = {.type = type, .keep = std::move(keep)},
          .checksNewNodes = true};
}

inline size_t countOf(const Model& model, Op op) {
  size_t count = 0;
  forEachNode(model.graph(), [&](const Node& node) { count += node.is(op) ? 1 : 0; });
  return count;
}

/// The type of the value `name`, or of what a Cast to float took that name from.
inline DType computedTypeOf(const Model& model, std::string_view name) {
  DType dtype = DType::Undefined;
  forEachNode(model.graph(), [&](const Node& node) {
    if (node.output() == nullptr || node.output()->name != name) return;
    const bool widens = node.is(Op::Cast) && node.input(0)->dtype() == DType::Float16;
    dtype = widens ? DType::Float16 : node.output()->dtype();
  });
  return dtype;
}

inline NamedTensors runWithRealHalves(const Model& model, const NamedTensors& feed) {
  const auto copy = cloneModel(model);
  verification::roundEveryHalf(*copy);
  return ReferenceSession(*copy).run(feed);
}

inline double largestError(const NamedTensors& expected, const NamedTensors& actual) {
  double largest = 0;
  for (const auto& [name, tensor] : expected) {
    REQUIRE(actual.at(name)->dtype() == tensor->dtype());
    measure::Deviation deviation;
    deviation.add(*tensor, *actual.at(name));
    largest = std::max(largest, deviation.plainError());
  }
  return largest;
}

struct Outcome {
  PassReport report;
  /// The largest relative error of an output.
  double error;
};

inline Outcome convertAndRun(Model& model, const PassOptions& options, const NamedTensors& feed) {
  const NamedTensors expected = ReferenceSession(model).run(feed);
  PassReport report = runPasses(model, options);
  checkInvariants(model);
  return {std::move(report), largestError(expected, runWithRealHalves(model, feed))};
}

inline bool mentions(const std::vector<std::string>& lines, std::string_view text) {
  return std::ranges::any_of(
      lines, [&](const std::string& line) { return line.find(text) != std::string::npos; });
}

}  // namespace onnxopt::precision::tests
