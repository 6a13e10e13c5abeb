#include "passes/measure/baseline.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "ir/structure.h"
#include "passes/measure/sample_search.h"
#include "passes/measure/tensor_store.h"

namespace onnxopt::measure {
namespace {

constexpr std::string_view kRunningOriginal = "running the original";

bool drawsRandomNumbers(const Node& node) {
  if (!node.is(op::Dropout) || node.input(2) == nullptr) return isRandom(node.op());
  const TensorPtr& training = node.input(2)->constant();
  return training == nullptr || training->uniformValue() != 0;
}

bool hasRandomNodes(const Model& model) {
  return anyNode(model.graph(), drawsRandomNumbers) ||
         std::ranges::any_of(model.functions, [](const Function& function) {
           return anyNode(*function.body, drawsRandomNumbers);
         });
}

/// "a=1, b=2"
std::string listOf(const DimensionSizes& sizes) {
  std::vector<std::string> items;
  for (const auto& [name, size] : sizes)
    items.push_back(fmt::format("{}={}", printable(name), size));
  return fmt::format("{}", fmt::join(items, ", "));
}

std::vector<std::string> weaknessesOf(const Sample& first, const Sample& last) {
  std::vector<std::string> notes;
  DimensionSizes unvaried = first.sizes;
  std::erase_if(unvaried,
                [&](const auto& each) { return last.sizes.at(each.first) != each.second; });
  if (!unvaried.empty()) notes.push_back("tried at one size only: " + listOf(unvaried));
  if (first.shortfalls.empty() || last.shortfalls.empty()) return notes;
  notes.push_back(fmt::format(
      "the samples are weak: an axis inside the graph shrinks to 1 below {}, and no larger sample "
      "ran",
      listOf(first.shortfalls)));
  return notes;
}

Baseline searchBaseline(Model& model, const GenerationOptions& options, const Runner& runner) {
  IsolatedSession session = runner.load(kRunningOriginal, model);
  const SampleGenerator generator(options.sizedLike != nullptr ? *options.sizedLike : model,
                                  options.seed);
  Baseline baseline;
  TensorStore store(model);
  std::vector<Sample> samples;
  for (size_t i = 0; i < SampleGenerator::kSamples; ++i) {
    auto [sample, outputs] = searchSample(generator, i, session, [&](NamedTensors& feed) {
      if (options.adjust) options.adjust(feed, i);
    });
    baseline.samples.add(sample.feed, sample.description);
    baseline.outputs.push_back(store.keep(std::move(outputs)));
    samples.push_back(std::move(sample));
    runner.report(kRunningOriginal, i + 1, SampleGenerator::kSamples);
  }
  baseline.notes = weaknessesOf(samples.front(), samples.back());
  return baseline;
}

}  // namespace

Baseline recordBaseline(Model& model, SampleSet samples, const Runner& runner) {
  Baseline baseline{std::move(samples)};
  if (hasRandomNodes(model))
    baseline.notes.emplace_back("the model draws random numbers; both runs used the same seeds");
  TensorStore store(model);
  runner.sweep(kRunningOriginal, model, baseline.samples, [&](size_t, NamedTensors outputs) {
    baseline.outputs.push_back(store.keep(std::move(outputs)));
  });
  return baseline;
}

Baseline generateBaseline(Model& model, const GenerationOptions& options, const Runner& runner) {
  Baseline found = searchBaseline(model, options, runner);
  if (!hasRandomNodes(model)) return found;
  // Discarded attempts have drawn numbers that another model will not.
  Baseline repeated = recordBaseline(model, std::move(found.samples), runner);
  repeated.notes.insert(repeated.notes.end(), found.notes.begin(), found.notes.end());
  return repeated;
}

}  // namespace onnxopt::measure
