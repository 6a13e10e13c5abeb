#include "passes/verify/verify.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "ir/structure.h"
#include "ir/support/error.h"
#include "passes/runtime/reference_session.h"
#include "passes/runtime/runtime_session.h"
#include "passes/verify/comparison.h"
#include "passes/verify/sample_generator.h"

namespace onnxopt {
namespace {

using Changes = std::span<const std::shared_ptr<const IntendedChange>>;

/// A sample, with what the reference gave for it.
struct Trial {
  Sample sample;
  NamedTensors expected = {};
};

/// Calls `action`, and puts `context` in front of the message of any Error.
template <typename Action>
auto explaining(std::string_view context, Action action) {
  try {
    return action();
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}", context, error.what()));
  }
}

void requireSameNames(std::string_view kind, const std::vector<std::string>& expected,
                      const std::vector<std::string>& actual) {
  if (expected == actual) return;
  const auto requireWithin = [&](const auto& names, const auto& others, std::string_view model) {
    const std::set<std::string_view> known(others.begin(), others.end());
    for (const std::string& name : names) {
      if (known.contains(name)) continue;
      throw Error(fmt::format("only the {} model has the {} {}", model, kind, quote(name)));
    }
  };
  requireWithin(expected, actual, "original");
  requireWithin(actual, expected, "new");
  throw Error(fmt::format("the models list their {}s in different orders", kind));
}

void requireSameInputs(const Graph& reference, const Graph& candidate) {
  std::vector<std::string> expected;
  for (const Value* input : reference.inputs()) expected.push_back(input->name);
  const std::set<std::string_view> originals(expected.begin(), expected.end());
  std::vector<std::string> actual;
  for (const Value* input : candidate.inputs()) {
    if (input->defaultValue() == nullptr || originals.contains(input->name)) {
      actual.push_back(input->name);
    }
  }
  requireSameNames("input", expected, actual);
}

std::vector<std::string> outputNames(const Graph& graph) {
  std::vector<std::string> names(graph.outputCount());
  for (size_t i = 0; i < names.size(); ++i) names[i] = graph.outputInfo(i).name;
  return names;
}

template <typename Predicate>
bool anyNode(const Model& model, Predicate predicate) {
  return anyNode(model.graph(), predicate) ||
         std::ranges::any_of(model.functions, [&](const Function& function) {
           return anyNode(*function.body, predicate);
         });
}

bool drawsRandomNumbers(const Node& node) {
  if (!node.is(op::Dropout) || node.input(2) == nullptr) return isRandom(node.op());
  const TensorPtr& training = node.input(2)->constant();
  return training == nullptr || training->uniformValue() != 0;
}

/// Float16 or BFloat16 if the model computes in one, whatever it then casts its outputs to.
DType halfPrecisionOf(const Model& model) {
  for (const DType half : {DType::BFloat16, DType::Float16}) {
    const auto computesInHalf = [&](const Node& node) {
      return !node.is(op::Cast) && std::ranges::any_of(node.operands(), [&](const Use& operand) {
        const Value* value = operand.value();
        return value != nullptr && value->isConstant() && value->dtype() == half;
      });
    };
    if (anyNode(model, computesInHalf)) return half;
  }
  return DType::Undefined;
}

bool isInformative(const NamedTensors& outputs) {
  return std::ranges::none_of(outputs, [](const auto& entry) { return isAllNaN(*entry.second); });
}

/// The first attempt that the reference accepts and answers with numbers, or else accepts at all.
Trial generateTrial(const SampleGenerator& generator, size_t index, ReferenceSession& reference,
                    Changes changes) {
  constexpr size_t kMostUninformative = 3;
  std::set<std::string> tried;
  std::vector<Trial> uninformative;
  std::string refusal;
  for (size_t attempt = 0; attempt < SampleGenerator::attempts(); ++attempt) {
    auto sample = generator.generate(index, attempt);
    if (!sample || !tried.insert(sample->description).second) continue;
    for (const auto& change : changes) change->adjustSample(sample->feed, index);
    try {
      Trial trial{*sample, reference.run(sample->feed)};
      if (isInformative(trial.expected)) return trial;
      uninformative.push_back(std::move(trial));
      if (uninformative.size() == kMostUninformative) break;
    } catch (const RuntimeRefusal& error) {
      if (refusal.empty()) refusal = error.what();
    }
  }
  if (!uninformative.empty()) return uninformative.front();
  throw Error(
      fmt::format("it accepts none of the generated inputs, so give some with --inputs ({})",
                  refusal.empty() ? "they would be too large" : refusal));
}

/// One comparison of two models. What keeps it from being made is thrown as an Error.
class Verification {
 public:
  Verification(const VerifyOptions& options, Changes changes, Verdict& verdict)
      : options_(options), changes_(changes), verdict_(verdict) {}

  // The models are loaded one after the other, so that only one takes memory.
  void run(Model& reference, Model& candidate, std::vector<Trial> trials) {
    requireSameInputs(reference.graph(), candidate.graph());
    if (changes_.empty()) {
      requireSameNames("output", outputNames(reference.graph()), outputNames(candidate.graph()));
    }
    for (const auto& change : changes_) change->prepareReference(reference);
    half_ = halfPrecisionOf(reference);
    for (const std::string& name : outputNames(candidate.graph())) outputNamed(name);
    explaining("cannot run the original model", [&] { runReference(reference, trials); });

    constexpr std::string_view kContext = "cannot run the new model";
    const auto session = explaining(kContext, [&] { return loadCandidate(candidate); });
    for (Trial& trial : trials) {
      NamedTensors actual = explaining(kContext, [&] { return session->run(trial.sample.feed); });
      for (const auto& change : changes_) {
        change->reconcile(trial.sample.feed, trial.expected, actual, verdict_.notes);
      }
      compare(trial.expected, actual);
    }
    conclude();
  }

 private:
  std::unique_ptr<ReferenceSession> loadCandidate(Model& candidate) const {
    std::unique_ptr<Model> runnable;
    for (const auto& change : changes_) {
      if (auto copy = change->runnableCopy(runnable != nullptr ? *runnable : candidate)) {
        runnable = std::move(copy);
      }
    }
    return std::make_unique<ReferenceSession>(runnable != nullptr ? *runnable : candidate);
  }

  void runReference(Model& reference, std::vector<Trial>& trials) {
    const bool isRandom = anyNode(reference, drawsRandomNumbers);
    if (isRandom) note("the model draws random numbers; both runs used the same seeds");
    auto session = std::make_unique<ReferenceSession>(reference);
    const bool generated = trials.empty();
    if (generated) {
      const SampleGenerator generator(reference, options_.seed);
      for (size_t i = 0; i < SampleGenerator::kSamples; ++i) {
        trials.push_back(generateTrial(generator, i, *session, changes_));
      }
      noteUnvariedDimensions(trials.front().sample, trials.back().sample);
    }
    for (const Trial& trial : trials) verdict_.samples.push_back(trial.sample.description);
    if (generated && !isRandom) return;
    // Discarded attempts have drawn numbers that the other model will not.
    if (generated) session = std::make_unique<ReferenceSession>(reference);
    for (Trial& trial : trials) {
      trial.expected =
          explaining(trial.sample.description, [&] { return session->run(trial.sample.feed); });
    }
  }

  void noteUnvariedDimensions(const Sample& first, const Sample& second) {
    std::vector<std::string> unvaried;
    for (const auto& [name, size] : first.sizes) {
      if (second.sizes.at(name) != size) continue;
      unvaried.push_back(fmt::format("{}={}", printable(name), size));
    }
    if (!unvaried.empty())
      note(fmt::format("tried at one size only: {}", fmt::join(unvaried, ", ")));
  }

  void note(std::string text) {
    if (std::ranges::count(verdict_.notes, text) == 0) verdict_.notes.push_back(std::move(text));
  }

  size_t outputNamed(const std::string& name) {
    const auto [entry, isNew] = positions_.emplace(name, verdict_.outputs.size());
    if (isNew) verdict_.outputs.push_back({printable(name)});
    return entry->second;
  }

  /// The output that a tensor is, or is a part of.
  OutputComparison& outputOf(const std::string& name) {
    for (size_t end = name.size(); end != 0 && end != std::string::npos;
         end = name.find_last_of("[.", end - 1)) {
      const auto found = positions_.find(name.substr(0, end));
      if (found != positions_.end()) return verdict_.outputs[found->second];
    }
    return verdict_.outputs[outputNamed(name)];
  }

  Tolerance tolerance(DType dtype) {
    Tolerance fitting = toleranceFor(dtype);
    if (isFloat(dtype) && toleranceFor(half_).relative > fitting.relative) {
      fitting = toleranceFor(half_);
      if (!options_.rtol || !options_.atol) {
        note(fmt::format("the model computes in {}, so that type's tolerance applies",
                         nameOf(half_)));
      }
    }
    return {options_.rtol.value_or(fitting.relative), options_.atol.value_or(fitting.absolute)};
  }

  void record(const std::string& name, const Difference& difference) {
    OutputComparison& output = outputOf(name);
    output.largestError = std::max(output.largestError, difference.largestError);
    if (difference.mismatch.empty()) return;
    if (output.mismatch.empty()) output.mismatch = difference.mismatch;
    if (!verdict_.failure.empty()) return;
    verdict_.failure = fmt::format("output {} differs: {}", quote(name), difference.mismatch);
    // A pass that changes results may have said why this output differs.
    const auto reason = std::find_if(
        verdict_.notes.rbegin(), verdict_.notes.rend(),
        [&](const std::string& note) { return note.find(quote(name)) != std::string::npos; });
    if (reason != verdict_.notes.rend()) verdict_.failure += "; " + *reason;
  }

  void compare(const NamedTensors& expected, const NamedTensors& actual) {
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    for (const auto& [name, tensor] : expected) {
      const auto other = actual.find(name);
      record(name, other != actual.end()
                       ? compareTensors(*tensor, *other->second, tolerance(tensor->dtype()))
                       : Difference{kInfinity, "only the original model gives it"});
      (isAllNaN(*tensor) ? sawOnlyNaN_ : sawNumbers_).insert(outputOf(name).name);
    }
    for (const auto& [name, tensor] : actual) {
      if (!expected.contains(name)) record(name, {kInfinity, "only the new model gives it"});
    }
  }

  void conclude() {
    if (!verdict_.failure.empty()) return;
    if (verdict_.outputs.empty()) throw Error("the models have no outputs to compare");
    if (sawNumbers_.empty() && !sawOnlyNaN_.empty()) {
      throw Error("both models give nothing but NaN, which shows nothing; try other --inputs");
    }
    for (const std::string& name : sawOnlyNaN_) {
      if (sawNumbers_.contains(name)) continue;
      verdict_.notes.push_back(fmt::format("output '{}' was NaN throughout, in both models", name));
    }
    verdict_.passed = true;
  }

  const VerifyOptions& options_;
  Changes changes_;
  Verdict& verdict_;
  DType half_ = DType::Undefined;
  /// Where each output is in the verdict.
  std::map<std::string, size_t> positions_;
  std::set<std::string> sawNumbers_;
  std::set<std::string> sawOnlyNaN_;
};

}  // namespace

Verdict compareModels(Model& reference, Model& candidate,
                      std::span<const std::filesystem::path> sampleFiles,
                      const VerifyOptions& options, Changes changes) {
  std::vector<Trial> trials;
  for (const std::filesystem::path& file : sampleFiles) {
    trials.push_back({{loadSample(file, reference), printable(file.string())}});
  }
  Verdict verdict;
  try {
    Verification(options, changes, verdict).run(reference, candidate, std::move(trials));
  } catch (const Error& error) {
    verdict.failure = error.what();
    verdict.outputs.clear();
  }
  return verdict;
}

}  // namespace onnxopt
