#include "passes/tune/candidates.h"

#include <absl/algorithm/container.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "passes/lower/opset_change.h"
#include "passes/narrow/slice_outputs.h"
#include "passes/padding/embedding.h"
#include "passes/padding/marker.h"
#include "passes/padding/mask_search.h"
#include "passes/padding/padding.h"
#include "passes/pipeline/registry.h"
#include "passes/precision/blocks/int4.h"

namespace onnxopt::tune {
namespace {

struct Omission {
  /// For --skip-passes.
  std::string_view name;
  /// The figure that shows it at work, if it is no rule.
  std::string_view figure = {};
};

/// Default rewrites whose gain depends on the shapes or the processor, the weightiest first.
constexpr auto kOmissions = std::to_array<Omission>({
    {"attention-by-row", "attentions_by_row"},
    {"fuse-attention"},
    {"replace-conv-transpose"},
    {"group-query-heads"},
    {"merge-sibling-products"},
    {"fuse-rotary-embedding"},
    {"share-transposed-table"},
});

/// Whether `sample` looks like a step of decoding, which has one id for each row.
bool hasSingleTokens(const NamedTensors& sample) {
  return std::ranges::any_of(sample, [](const auto& array) {
    const Tensor& tensor = *array.second;
    return isInteger(tensor.dtype()) && tensor.rank() == 2 && tensor.dims().back() == 1;
  });
}

size_t countSingleTokenSamples(const measure::SampleSet& samples) {
  size_t count = 0;
  for (size_t i = 0; i < samples.size(); ++i) count += hasSingleTokens(samples.feed(i)) ? 1 : 0;
  return count;
}

bool hasDefaultPasses(const PassOptions& given) { return given.passes == PassOptions().passes; }

/// The name of the mask input, if padding elimination could run and has not been asked for.
std::string unusedMaskOf(const Model& model, const PassOptions& given) {
  PassOptions masked = given;
  masked.padding.mask = "mask";
  if (given.sampleFiles.empty() || padding::describesPadding(given.padding) ||
      !padding::findPaddingMarkers(model).empty() ||
      !absl::c_contains(scheduleOf(masked),
                        &*std::ranges::find(allPasses(), padding::markPass().name, &Pass::name))) {
    return {};
  }
  const Node* embedding = padding::findTokenEmbedding(model, given.padding.embedding);
  const Value* mask = embedding != nullptr ? padding::findLikelyMask(*embedding) : nullptr;
  return mask != nullptr ? mask->name : "";
}

Flags holdingOut(Flags flags, bool holdsOut) {
  if (holdsOut) flags["hold-out"] = {fmt::to_string(kHoldOutPeriod)};
  return flags;
}

std::string agreementText(double disagreement) { return fmt::format("{:.6g}", 1 - disagreement); }

/// The flags that fix each dynamic dimension of `graph` that has one size in all `samples`.
Flags sizesCommonTo(const measure::SampleSet& samples, const Graph& graph) {
  std::map<std::string, std::set<int64_t>> byName;
  std::map<std::string, std::set<Ints>> withUnnamedAxes;
  for (size_t i = 0; i < samples.size(); ++i) {
    const NamedTensors feed = samples.feed(i);
    for (const Value* input : graph.inputs()) {
      const auto array = feed.find(input->name);
      if (array == feed.end() || input->declared == nullptr) continue;
      const auto& shape = input->declared->type.shape;
      const Ints& dims = array->second->dims();
      for (size_t axis = 0; shape && axis < std::min(shape->size(), dims.size()); ++axis) {
        const Dim dim = (*shape)[axis];
        if (dim.isConstant()) continue;
        if (dim.name().empty()) {
          withUnnamedAxes[input->name].insert(dims);
        } else {
          byName[std::string(dim.name())].insert(dims[axis]);
        }
      }
    }
  }
  Flags flags;
  for (const auto& [name, sizes] : byName) {
    if (sizes.size() == 1) flags["set-dim"].push_back(fmt::format("{}={}", name, *sizes.begin()));
  }
  for (const auto& [name, shapes] : withUnnamedAxes) {
    if (shapes.size() == 1)
      flags["input-shape"].push_back(fmt::format("{}={}", name, fmt::join(*shapes.begin(), "x")));
  }
  return flags;
}

}  // namespace

Flags withStep(Flags flags, const Flags& step) {
  for (const auto& [name, values] : step) {
    std::vector<std::string>& all = flags[name];
    if (name != "enable-rules" && name != "skip-passes") all.clear();
    all.insert(all.end(), values.begin(), values.end());
  }
  if (step.contains("exit-agreement")) flags.erase("exit-threshold");
  return flags;
}

bool allowsLoss(const PassOptions& given) {
  return given.precision.maxError > 0 || !given.precision.metric.empty();
}

bool leavesExitsOpen(const PassOptions& given) {
  const EarlyExitOptions& exit = given.earlyExit;
  return !exit.ramps.empty() && exit.thresholds.empty() && !exit.agreement;
}

bool allowsOriginal(const Model& model, const OptimizeOptions& given) {
  PassOptions none = given.passes;
  none.passes = {"none"};
  return hasDefaultPasses(given.passes) && scheduleOf(none).empty() && !given.opset &&
         none.enableRules.empty() && none.earlyExit.ramps.empty() &&
         padding::findPaddingMarkers(model).empty();
}

// Ramps give every candidate the same outputs, so that callers need not know which has won.
Flags firstFlags(const PassOptions& given, bool holdsOut) {
  Flags flags = holdingOut({}, holdsOut && given.precision.type);
  if (given.earlyExit.ramps.empty()) return flags;
  if (hasDefaultPasses(given)) {
    flags["passes"] = {"default", "early-exit"};
  } else if (!absl::c_contains(given.passes, "early-exit")) {
    throw UsageError("--exit-ramps does nothing without early-exit among --passes");
  }
  if (!leavesExitsOpen(given)) return flags;
  if (!allowsLoss(given) || given.sampleFiles.empty()) {
    throw UsageError(
        "to choose the thresholds of --exit-ramps, tune needs --inputs, and --max-error or "
        "--metric; or give --exit-threshold");
  }
  if (!given.earlyExit.rule) flags["exit-rule"] = {"max-prob"};
  // No row leaves at these.
  flags["exit-threshold"] = {given.earlyExit.rule == ExitRule::Entropy ? "0" : "1"};
  return flags;
}

std::vector<Step> structuralSteps(const Model& model, const OptimizeOptions& given) {
  std::vector<Step> steps;
  if (const std::string mask = unusedMaskOf(model, given.passes); !mask.empty()) {
    Step& step = steps.emplace_back("padding", Flags{{"padding-mask", {mask}}});
    if (given.passes.padding.density == PaddingOptions().density)
      step.flags["padding-density"] = {"1"};
  }
  const int opset = firstOpset(Op::Attention);
  if (!given.opset && model.opset() != 0 && model.opset() < opset &&
      lower::canRaiseOpset(model, opset)) {
    steps.push_back({fmt::format("opset {}", opset), {{"opset", {fmt::to_string(opset)}}}});
  }
  return steps;
}

std::vector<std::string> optionalRules(const PassOptions& given) {
  std::vector<std::string> names;
  for (const CatalogueEntry& pass : passCatalogue()) {
    for (const CatalogueEntry& rule : pass.rules) {
      if (!rule.byDefault && !absl::c_contains(given.enableRules, rule.name) &&
          !absl::c_contains(given.skip, rule.name)) {
        names.push_back(rule.name);
      }
    }
  }
  return names;
}

std::vector<Step> omissionSteps(const Counts& counts) {
  std::vector<Step> steps;
  for (const auto& [name, figure] : kOmissions) {
    if (counts.contains(std::string(figure.empty() ? name : figure)))
      steps.push_back({fmt::format("without {}", name), {{"skip-passes", {std::string(name)}}}});
  }
  return steps;
}

std::vector<Step> interfaceSteps(const Model& model, const OptimizeOptions& given,
                                 const measure::SampleSet& samples) {
  std::vector<Step> steps;
  for (const std::string& name : narrow::outputsWorthSlicing(model)) {
    if (given.passes.outputSlices.contains(name) ||
        countSingleTokenSamples(samples) == samples.size())
      continue;
    steps.push_back({"a sliced output",
                     {{"slice-output", {name + "=:,-1:"}}},
                     fmt::format("only the last position of {} is left", quote(name))});
  }
  if (std::ranges::any_of(model.graph().inputs(),
                          [](const Value* input) { return input->defaultValue() != nullptr; })) {
    steps.push_back({"frozen initializers",
                     {{"freeze-initializers", {"true"}}},
                     "inputs with a default can no longer be fed"});
  }
  if (Flags sizes = sizesCommonTo(samples, model.graph()); !sizes.empty())
    steps.push_back({"fixed shapes", std::move(sizes), "requests must have these sizes"});
  return steps;
}

std::vector<Step> exitSteps(const PassOptions& given, bool holdsOut) {
  // Where only a score judges, the search starts here and grows stricter.
  constexpr double kBoldest = 0.04;
  if (!leavesExitsOpen(given)) return {};
  const double disagreement = std::min(given.precision.maxError.value_or(kBoldest), 1.0);
  const Flags flags = holdingOut({{"exit-agreement", {agreementText(disagreement)}}}, holdsOut);
  if (given.earlyExit.rule) return {{"early exit", flags}};
  return {{"early exit", withStep(flags, {{"exit-rule", {"max-prob"}}})},
          {"early exit", withStep(flags, {{"exit-rule", {"entropy"}}})}};
}

std::vector<Step> precisionSteps(const PassOptions& given, const measure::SampleSet& samples,
                                 bool holdsOut, std::optional<int64_t> raisableOpset) {
  const bool canJudge = !given.sampleFiles.empty() || !given.precision.metric.empty();
  if (!allowsLoss(given) || !canJudge || given.precision.type) return {};
  std::vector<Step> steps = {{"int8", holdingOut({{"precision", {"int8"}}}, holdsOut)}};
  // The runtime's 4-bit kernel beats int8 on single tokens alone.
  if (countSingleTokenSamples(samples) == 0) return steps;
  Flags int4 = {{"precision", {"int4"}}};
  if (raisableOpset && *raisableOpset < precision::blocks::kInt4Opset)
    int4 = withStep(int4, {{"opset", {fmt::to_string(firstOpset(Op::Attention))}}});
  steps.push_back({"int4", holdingOut(int4, holdsOut)});
  return steps;
}

std::optional<Flags> tightened(Flags flags, const PassOptions& used, const PassOptions& given,
                               const Accuracy& accuracy) {
  // Calibration stops just inside its aim, and unseen samples fall on either side of that.
  constexpr double kMargin = 0.85;
  if (accuracy.exitsTooEarly) {
    if (!used.earlyExit.agreement || used.earlyExit.agreement == 1) return std::nullopt;
    flags["exit-agreement"] = {agreementText((1 - *used.earlyExit.agreement) / 2)};
    return flags;
  }
  if (!used.precision.maxError || !accuracy.error || !std::isfinite(*accuracy.error))
    return std::nullopt;
  const double excess = std::max(*accuracy.error / given.precision.maxError.value(), 1.0);
  flags["max-error"] = {fmt::format("{:.3g}", *used.precision.maxError * kMargin / excess)};
  return flags;
}

}  // namespace onnxopt::tune
