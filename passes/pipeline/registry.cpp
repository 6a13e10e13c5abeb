#include "passes/pipeline/registry.h"

#include <absl/algorithm/container.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <iterator>

#include "ir/support/error.h"
#include "ir/support/suggest.h"
#include "passes/attention/attention.h"
#include "passes/cleanup/eliminate_dead_code.h"
#include "passes/cleanup/inline_functions.h"
#include "passes/cleanup/merge_duplicates.h"
#include "passes/cleanup/prune_branches.h"
#include "passes/conv/conv.h"
#include "passes/early_exit/early_exit.h"
#include "passes/fold/fold_constants.h"
#include "passes/framework/pass_manager.h"
#include "passes/fuse/fuse.h"
#include "passes/lower/lower.h"
#include "passes/narrow/narrow.h"
#include "passes/narrow/slice_outputs.h"
#include "passes/padding/padding.h"
#include "passes/precision/precision.h"
#include "passes/prepack/prepack.h"
#include "passes/shapes/simplify_shapes.h"
#include "passes/simplify/simplify.h"
#include "passes/tied_weights/tied_weights.h"
#include "passes/user_rules/user_rules.h"
#include "passes/workarounds/workarounds.h"

namespace onnxopt {
namespace {

constexpr std::string_view kDefaultGroup = "default";
constexpr std::string_view kEmptyGroup = "none";

void checkNames(const std::vector<std::string>& given, const std::vector<std::string>& known,
                std::string_view kind) {
  for (const std::string& name : given) {
    if (absl::c_contains(known, name)) continue;
    const std::string hint = suggestion(name, known);
    throw UsageError(fmt::format("there is no {} {}{}", kind, quote(name),
                                 hint.empty() ? "; see --list-passes" : hint));
  }
}

/// Passes of one rank run in the order in which they were asked for.
Stage rankInSchedule(const Pass* pass) {
  return pass->trigger == Trigger::Option ? pass->stage : std::max(pass->stage, Stage::Restructure);
}

void delayLatePasses(std::vector<const Pass*>& schedule) {
  const auto isBarrier = [](const Pass* pass) {
    return pass->stage != Stage::Canonicalize && pass->stage != Stage::Restructure;
  };
  for (auto late = schedule.end(); late != schedule.begin();) {
    if ((*--late)->runsLate)
      std::rotate(late, late + 1, std::find_if(late + 1, schedule.end(), isBarrier));
  }
}

void repeatRules(std::vector<const Pass*>& schedule) {
  const auto leader = std::ranges::find_if(schedule, &Pass::isFollowedByRules);
  if (leader == schedule.end()) return;
  std::vector<const Pass*> repeated;
  std::copy_if(schedule.begin(), leader, std::back_inserter(repeated), [](const Pass* pass) {
    return pass->trigger == Trigger::Default && pass->addRules != nullptr;
  });
  schedule.insert(leader + 1, repeated.begin(), repeated.end());
}

}  // namespace

std::span<const Pass> allPasses() {
  static const auto kPasses = std::to_array<Pass>({
      user_rules::pass(),
      narrow::sliceOutputsPass(),
      {.name = "inline-functions",
       .summary = "Replace calls of local functions by their bodies",
       .run = cleanup::inlineFunctions},
      {.name = "fold-constants",
       .summary = "Compute ahead of time what depends only on constants",
       .addRules = fold::addFoldingRules},
      {.name = "prune-branches",
       .summary = "Remove the side of an If, Loop or Where that is never taken",
       .addRules = cleanup::addPruningRules},
      {.name = "simplify-shapes",
       .summary = "Shorten shape computations, keeping dynamic dimensions dynamic",
       .addRules = shapes::addShapeRules},
      {.name = "simplify",
       .summary = "Remove operators that do nothing, and shorten chains",
       .addRules = simplify::addSimplifyRules},
      {.name = "merge-duplicates",
       .summary = "Keep one of equal nodes and of equal constants",
       .addRules = cleanup::addMergingRules,
       .rulesLastThrough = Stage::Lower},
      {.name = "fuse",
       .summary = "Merge neighbouring operators, and arithmetic into weights",
       .addRules = fuse::addFuseRules},
      conv::pass(),
      padding::eliminatePass(),
      tied_weights::pass(),
      narrow::pass(),
      attention::pass(),
      {.name = "prepack",
       .summary = "Lay weights out for their operators, keeping one copy",
       .addRules = prepack::addPrepackRules,
       .relayoutsWeights = true},
      {.name = "eliminate-dead-code",
       .summary = "Remove what no output depends on",
       .addRules = cleanup::addDeadCodeRules,
       .rulesLastThrough = Stage::Lower,
       .run = cleanup::eliminateDeadCode},
      early_exit::pass(),
      padding::markPass(),
      lower::pass(),
      precision::pass(),
      workarounds::pass(),
      lower::finalPass(),
  });
  return kPasses;
}

void checkPassNames(const PassOptions& options) {
  std::vector<std::string> passes;
  std::vector<std::string> rules;
  for (const Pass& pass : allPasses()) {
    passes.emplace_back(pass.name);
    for (const Rule& rule : rulesOf(pass, options)) rules.push_back(rule.name);
    for (const PassFeature& feature : pass.features) rules.emplace_back(feature.name);
  }
  checkNames(options.enableRules, rules, "rule");
  rules.insert(rules.end(), passes.begin(), passes.end());
  checkNames(options.skip, rules, "pass or rule");
  passes.emplace_back(kDefaultGroup);
  passes.emplace_back(kEmptyGroup);
  checkNames(options.passes, passes, "pass");
}

std::vector<const Pass*> scheduleOf(const PassOptions& options) {
  std::vector<const Pass*> schedule;
  const auto addWhere = [&](auto isWanted) {
    for (const Pass& pass : allPasses()) {
      if (isWanted(pass) && !absl::c_contains(options.skip, pass.name)) schedule.push_back(&pass);
    }
  };
  addWhere([&](const Pass& pass) {
    return pass.trigger == Trigger::Name && pass.isRequested != nullptr &&
           pass.isRequested(options) && !absl::c_contains(options.passes, pass.name);
  });
  for (const std::string& name : options.passes) {
    addWhere([&](const Pass& pass) {
      if (name == kDefaultGroup) return pass.trigger == Trigger::Default;
      return pass.name == name && pass.trigger != Trigger::Option;
    });
  }
  addWhere([&](const Pass& pass) {
    return pass.trigger == Trigger::Option && pass.isRequested(options);
  });
  addWhere([&](const Pass& pass) {
    return pass.trigger == Trigger::AnyPass && !schedule.empty() &&
           !absl::c_contains(schedule, &pass);
  });
  std::ranges::stable_sort(schedule, {}, rankInSchedule);
  delayLatePasses(schedule);
  repeatRules(schedule);
  return schedule;
}

PassReport runPasses(Model& model, const PassOptions& options) {
  checkPassNames(options);
  return runSchedule(model, scheduleOf(options), options);
}

std::vector<CatalogueEntry> passCatalogue() {
  const PassOptions defaults;
  std::vector<CatalogueEntry> catalogue;
  for (const Pass& pass : allPasses()) {
    const bool byDefault = pass.trigger == Trigger::Default || pass.trigger == Trigger::AnyPass;
    CatalogueEntry& entry =
        catalogue.emplace_back(std::string(pass.name), std::string(pass.summary), byDefault);
    for (const Rule& rule : rulesOf(pass, defaults))
      entry.rules.emplace_back(rule.name, std::string(rule.summary), rule.byDefault);
    for (const auto& [name, summary] : pass.features)
      entry.features.emplace_back(std::string(name), std::string(summary));
  }
  return catalogue;
}

}  // namespace onnxopt
