#include "passes/framework/pass_manager.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>

#include "ir/dump.h"
#include "ir/invariants.h"
#include "ir/shape/inference.h"
#include "ir/structure.h"
#include "ir/support/error.h"
#include "ir/support/stopwatch.h"
#include "ir/support/suggest.h"
#include "passes/eval/evaluator.h"
#include "passes/framework/dequantized_weights.h"
#include "passes/framework/driver.h"
#include "passes/registry.h"

namespace onnxopt {
namespace {

constexpr std::string_view kDefaultGroup = "default";
constexpr std::string_view kEmptyGroup = "none";

bool contains(const std::vector<std::string>& names, std::string_view name) {
  return std::ranges::find(names, name) != names.end();
}

std::vector<Rule> rulesOf(const Pass& pass) {
  RuleSet set;
  if (pass.addRules != nullptr) pass.addRules(set);
  return set.rules();
}

void checkNames(const std::vector<std::string>& given, const std::vector<std::string>& known,
                std::string_view kind) {
  for (const std::string& name : given) {
    if (contains(known, name)) continue;
    const std::string hint = suggestion(name, known);
    throw UsageError(fmt::format("there is no {} {}{}", kind, quote(name),
                                 hint.empty() ? "; see --list-passes" : hint));
  }
}

std::vector<const Pass*> scheduleOf(const PassOptions& options) {
  std::vector<const Pass*> schedule;
  for (const std::string& name : options.passes) {
    for (const Pass& pass : allPasses()) {
      const bool named = pass.name == name || (pass.inDefault && name == kDefaultGroup);
      if (named && !contains(options.skip, pass.name)) schedule.push_back(&pass);
    }
  }
  return schedule;
}

/// Runs a schedule. The rules of a pass stay on once it is reached, and they are applied together
/// just before each whole-graph pass and at the end.
class PassManager {
 public:
  PassManager(Model& model, const PassOptions& options, PassReport& report)
      : evaluator_(options.threads),
        context_{model, options, report, evaluator_, [this] { simplifyForPass(); }} {}

  void run(std::span<const Pass* const> schedule) {
    Model& model = context_.model;
    // The driver holds pointers to the records.
    context_.report.passes.reserve(schedule.size());
    liftConstantNodes(model.graph());
    for (unfinished_ = schedule; !unfinished_.empty(); unfinished_ = unfinished_.subspan(1))
      runPass(*unfinished_.front());
    if (rulesAreDue_ || aRuleWaits_) applyRules();
    if (!typesAreFresh_) inferTypes(model);
    refineDeclaredOutputs(model);
    localizeDequantizedConstants(model);
    separateOutputs(model.graph());
  }

 private:
  void runPass(const Pass& pass) {
    PassRecord& record = recordOf(pass);
    if (pass.isNeeded != nullptr && !pass.isNeeded(context_.model)) return;
    if (pass.addRules != nullptr) {
      const auto entry = std::pair(&pass, &record);
      if (std::ranges::find(rulePasses_, entry) == rulePasses_.end()) rulePasses_.push_back(entry);
      rulesAreDue_ = true;
    }
    if (rulesAreDue_ && (pass.run != nullptr || context_.options.debug)) applyRules();
    if (pass.run != nullptr) runWholeGraphPass(pass, record);
    if (context_.options.debug) {
      fmt::print(stderr, "# after {}\n{}", pass.name, dump(context_.model));
      verify(context_.model);
    }
  }

  void runWholeGraphPass(const Pass& pass, PassRecord& record) {
    Stopwatch stopwatch;
    const size_t changes = pass.run(context_);
    record.changes += changes;
    // A pass that also has rules only finishes their work.
    if (changes > 0 && pass.addRules == nullptr) {
      liftConstantNodes(context_.model.graph());
      sortTopologically(context_.model.graph());
      rulesAreDue_ = !rulePasses_.empty();
      typesAreFresh_ = false;
    }
    record.seconds += stopwatch.lap();
  }

  void simplifyForPass() {
    sortTopologically(context_.model.graph());
    applyRules();
  }

  void applyRules() {
    const PassOptions& options = context_.options;
    std::vector<ActiveRule> active;
    bool prepacking = false;
    aRuleWaits_ = false;
    for (const auto& [pass, record] : rulePasses_) {
      prepacking |= pass->name == "prepack";
      for (Rule& rule : rulesOf(*pass)) {
        const bool wanted = (rule.byDefault || contains(options.enableRules, rule.name)) &&
                            !contains(options.skip, rule.name);
        // A model without the default domain has no old operators either.
        const bool fits = context_.model.opset("").value_or(kNewestOpset) >= rule.minOpset;
        const bool waits = std::ranges::count(unfinished_, rule.waitsFor, &Pass::name) != 0;
        aRuleWaits_ |= waits;
        if (wanted && fits && !waits) active.push_back({std::move(rule), record});
      }
    }
    Driver(context_, active, prepacking).run();
    rulesAreDue_ = false;
    typesAreFresh_ = true;
  }

  PassRecord& recordOf(const Pass& pass) {
    std::vector<PassRecord>& records = context_.report.passes;
    const auto found = std::ranges::find(records, pass.name, &PassRecord::name);
    return found != records.end() ? *found : records.emplace_back(std::string(pass.name));
  }

  Evaluator evaluator_;
  PassContext context_;
  std::vector<std::pair<const Pass*, PassRecord*>> rulePasses_;
  std::span<const Pass* const> unfinished_;
  bool aRuleWaits_ = false;
  bool rulesAreDue_ = false;
  bool typesAreFresh_ = false;
};

}  // namespace

void checkPassNames(const PassOptions& options) {
  std::vector<std::string> passes;
  std::vector<std::string> rules;
  for (const CatalogueEntry& pass : passCatalogue()) {
    passes.push_back(pass.name);
    for (const CatalogueEntry& rule : pass.rules) rules.push_back(rule.name);
  }
  checkNames(options.enableRules, rules, "rule");
  rules.insert(rules.end(), passes.begin(), passes.end());
  checkNames(options.skip, rules, "pass or rule");
  passes.emplace_back(kDefaultGroup);
  passes.emplace_back(kEmptyGroup);
  checkNames(options.passes, passes, "pass");
}

PassReport runPasses(Model& model, const PassOptions& options) {
  checkPassNames(options);
  PassReport report;
  const std::vector<const Pass*> schedule = scheduleOf(options);
  if (schedule.empty()) {
    separateOutputs(model.graph());
  } else if (model.hasTrainingInfo) {
    separateOutputs(model.graph());
    report.warnings.emplace_back(
        "no pass ran, because the model's training_info refers to its values by name");
  } else {
    PassManager(model, options, report).run(schedule);
  }
  return report;
}

std::vector<CatalogueEntry> passCatalogue() {
  std::vector<CatalogueEntry> catalogue;
  for (const Pass& pass : allPasses()) {
    CatalogueEntry& entry =
        catalogue.emplace_back(std::string(pass.name), std::string(pass.summary), pass.inDefault);
    for (const Rule& rule : rulesOf(pass)) {
      entry.rules.emplace_back(std::string(rule.name), std::string(rule.summary), rule.byDefault);
    }
  }
  return catalogue;
}

}  // namespace onnxopt
