#include "passes/measure/baseline.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "ir/structure.h"
#include "passes/measure/decoder.h"
#include "passes/measure/sample_search.h"
#include "passes/measure/tensor_store.h"

namespace onnxopt::measure {
namespace {

constexpr std::string_view kRunningOriginal = "running the original";

bool drawsRandomNumbers(const Node& node) {
  if (!node.is(Op::Dropout) || node.input(2) == nullptr) return isRandom(node.op());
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
  baseline.samples.markAsNoise();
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

/// A batch of prompts, and a few tokens behind a KV cache. Absent if `model` writes no text.
std::optional<Baseline> textBaseline(Model& model, const GenerationOptions& options,
                                     const Runner& runner) try {
  constexpr int64_t kPrompts = 6;
  constexpr int64_t kContinuations = 3;
  constexpr int64_t kLength = 32;
  constexpr int64_t kCached = 24;
  const auto decoder = Decoder::of(model);
  if (!decoder) return std::nullopt;
  const Texts texts =
      decoder->write(model, kPrompts + kContinuations, kLength, options.seed, runner);
  if (texts.empty()) return std::nullopt;

  IsolatedSession session = runner.load(kRunningOriginal, model);
  Baseline baseline;
  TensorStore store(model);
  const auto add = [&](NamedTensors feed, std::string description) {
    if (options.adjust) options.adjust(feed, baseline.samples.size());
    baseline.outputs.push_back(store.keep(session.run(feed)));
    baseline.samples.add(store.keep(std::move(feed)), std::move(description));
  };
  add(decoder->feed(std::span(texts).first(kPrompts), 0, kLength),
      fmt::format("{} texts of {} tokens that the model wrote", kPrompts, kLength));
  const auto others = std::span(texts).last(kContinuations);
  NamedTensors next = decoder->feed(others, 0, kCached);
  if (decoder->hasCache()) {
    const NamedTensors before = session.run(next);
    next = decoder->feed(others, kCached, kLength);
    for (const auto& [output, input] : decoder->cacheFlow()) next[input] = before.at(output);
  }
  add(std::move(next), fmt::format("{} more texts{}", kContinuations,
                                   decoder->hasCache() ? ", behind a KV cache" : ""));
  return baseline;
} catch (const RuntimeRefusal&) {
  return std::nullopt;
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
  std::optional<Baseline> text;
  if (options.prefersText && options.sizedLike == nullptr)
    text = textBaseline(model, options, runner);
  Baseline found = text ? std::move(*text) : searchBaseline(model, options, runner);
  if (!hasRandomNodes(model)) return found;
  // Discarded attempts have drawn numbers that another model will not.
  Baseline repeated = recordBaseline(model, std::move(found.samples), runner);
  repeated.notes.insert(repeated.notes.end(), found.notes.begin(), found.notes.end());
  return repeated;
}

}  // namespace onnxopt::measure
