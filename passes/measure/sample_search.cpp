#include "passes/measure/sample_search.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

#include "ir/support/stopwatch.h"
#include "passes/measure/comparison.h"

namespace onnxopt::measure {
namespace {

constexpr size_t kMostUninformative = 3;
/// Each costs a loading of the model.
constexpr size_t kMostCrashes = 24;
/// For all the attempts that lead nowhere.
constexpr double kMostWastedSeconds = 20;

using Recipe = SampleGenerator::Recipe;

bool isInformative(const NamedTensors& outputs) {
  return std::ranges::none_of(outputs, [](const auto& entry) { return isAllNaN(*entry.second); });
}

class SampleSearch {
 public:
  SampleSearch(const SampleGenerator& generator, size_t index, IsolatedSession& session,
               const std::function<void(NamedTensors&)>& adjust)
      : generator_(generator), index_(index), session_(session), adjust_(adjust) {}

  AcceptedSample run() {
    std::vector<AcceptedSample> uninformative;
    for (const Recipe& recipe : generator_.recipes(index_)) {
      // A loop may run as long as an input says, so the tamest values get one more chance.
      if (timeouts_ > 0 && recipe.daring != Daring::Positive) continue;
      if (std::optional<AcceptedSample> found = attempt(recipe)) {
        if (isInformative(found->expected)) return separateNamesakes(recipe, std::move(*found));
        uninformative.push_back(std::move(*found));
      }
      if (timeouts_ > 0 && recipe.daring == Daring::Positive) break;
      if (uninformative.size() == kMostUninformative || (timeouts_ == 0 && isSpent())) break;
    }
    if (!uninformative.empty()) return uninformative.front();
    if (!refusal_.empty()) {
      throw Error(fmt::format(
          "it accepts none of the generated inputs, so give some with --inputs ({})", refusal_));
    }
    throw Error(
        "generated inputs would be too large for the budget of time and memory; give "
        "some with --inputs");
  }

 private:
  bool isSpent() const { return crashes_ >= kMostCrashes || wastedSeconds_ > kMostWastedSeconds; }

  /// In the last sample, axes that share a name differ wherever the model accepts that.
  AcceptedSample separateNamesakes(Recipe recipe, AcceptedSample found) {
    if (index_ + 1 < SampleGenerator::kSamples) return found;
    for (size_t i = 0; i < generator_.namesakeCount() && timeouts_ == 0 && !isSpent(); ++i) {
      std::optional<Recipe> varied = generator_.withOwnSize(recipe, i);
      std::optional<AcceptedSample> accepted = varied ? attempt(*varied) : std::nullopt;
      if (!accepted || !isInformative(accepted->expected)) continue;
      // An adjustment may have made the axes equal again.
      const auto hasItsShape = [&](const auto& entry) {
        return accepted->sample.feed.at(entry.first)->dims() == entry.second;
      };
      if (!std::ranges::all_of(varied->sizes.shapes, hasItsShape)) continue;
      recipe = std::move(*varied);
      found = std::move(*accepted);
    }
    return found;
  }

  /// Nothing if the recipe is over the budget, repeats an earlier one, or is refused.
  std::optional<AcceptedSample> attempt(const Recipe& recipe) {
    const auto [affordable, isNew] = affordable_.emplace(recipe.sizes.shapes, false);
    if (isNew) affordable->second = generator_.isAffordable(recipe);
    if (!affordable->second) return std::nullopt;
    Stopwatch stopwatch;
    Sample sample = generator_.generate(index_, recipe);
    if (!tried_.emplace(recipe.sizes.shapes, sample.description).second) return std::nullopt;
    if (adjust_) adjust_(sample.feed);
    try {
      NamedTensors outputs = session_.run(sample.feed);
      return AcceptedSample{std::move(sample), std::move(outputs)};
    } catch (const RuntimeTimeout& error) {
      refusal_ = fmt::format("{}; see --verify-timeout", error.what());
      ++timeouts_;
    } catch (const RuntimeCrash& error) {
      if (crashes_++ == 0) refusal_ = error.what();
    } catch (const RuntimeRefusal& error) {
      if (refusal_.empty()) refusal_ = error.what();
    }
    wastedSeconds_ += stopwatch.lap();
    return std::nullopt;
  }

  const SampleGenerator& generator_;
  size_t index_;
  IsolatedSession& session_;
  const std::function<void(NamedTensors&)>& adjust_;
  std::map<InputShapes, bool> affordable_;
  std::set<std::pair<InputShapes, std::string>> tried_;
  std::string refusal_;
  size_t crashes_ = 0;
  int timeouts_ = 0;
  double wastedSeconds_ = 0;
};

}  // namespace

AcceptedSample searchSample(const SampleGenerator& generator, size_t index,
                            IsolatedSession& session,
                            const std::function<void(NamedTensors&)>& adjust) {
  return SampleSearch(generator, index, session, adjust).run();
}

}  // namespace onnxopt::measure
