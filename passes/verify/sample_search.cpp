#include "passes/verify/sample_search.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

#include "passes/verify/comparison.h"

namespace onnxopt::verification {
namespace {

constexpr size_t kMostUninformative = 3;
/// Each costs a loading of the model.
constexpr size_t kMostCrashes = 24;

bool isInformative(const NamedTensors& outputs) {
  return std::ranges::none_of(outputs, [](const auto& entry) { return isAllNaN(*entry.second); });
}

}  // namespace

Trial searchSample(const SampleGenerator& generator, size_t index, IsolatedSession& session,
                   const std::function<void(NamedTensors&)>& adjust) {
  const std::vector<SampleGenerator::Recipe> recipes = generator.recipes(index);
  if (recipes.empty()) {
    throw Error(fmt::format(
        "generated inputs would be too large, at more than {} MiB in all or 32 Mi elements in one; "
        "give some with --inputs",
        SampleGenerator::kMostBytes >> 20U));
  }
  std::set<std::string> tried;
  std::vector<Trial> uninformative;
  std::string refusal;
  size_t crashes = 0;
  bool hasTimedOut = false;
  for (const SampleGenerator::Recipe& recipe : recipes) {
    // A loop may run as long as an input says, so the tamest values get one more chance.
    if (hasTimedOut && recipe.daring != Daring::Positive) continue;
    Sample sample = generator.generate(index, recipe);
    if (!tried.insert(sample.description).second) continue;
    if (adjust) adjust(sample.feed);
    try {
      Trial trial{sample, session.run(sample.feed)};
      if (isInformative(trial.expected)) return trial;
      uninformative.push_back(std::move(trial));
    } catch (const RuntimeTimeout& error) {
      refusal = fmt::format("{}; see --verify-timeout", error.what());
      if (std::exchange(hasTimedOut, true) || recipe.daring == Daring::Positive) break;
    } catch (const RuntimeCrash& error) {
      if (crashes++ == 0) refusal = error.what();
    } catch (const RuntimeRefusal& error) {
      if (refusal.empty()) refusal = error.what();
    }
    if (uninformative.size() == kMostUninformative || crashes == kMostCrashes) break;
  }
  if (!uninformative.empty()) return uninformative.front();
  throw Error(fmt::format(
      "it accepts none of the generated inputs, so give some with --inputs ({})", refusal));
}

}  // namespace onnxopt::verification
