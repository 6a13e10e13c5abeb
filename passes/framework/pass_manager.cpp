#include "passes/framework/pass_manager.h"

#include <absl/algorithm/container.h>
#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#include "ir/dump.h"
#include "ir/invariants.h"
#include "ir/opset/schema_check.h"
#include "ir/shape/inference.h"
#include "ir/structure.h"
#include "ir/support/stopwatch.h"
#include "passes/eval/evaluator.h"
#include "passes/framework/driver.h"
#include "passes/framework/named_values.h"
#include "passes/framework/unknown_operators.h"

namespace onnxopt {
namespace {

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
    NamedValueGuard guard(model);
    evaluator_.budget() = WorkBudget::forModel(model, context_.options.foldLimit);
    firstNewNode_ = model.nodeIdLimit();
    for (unfinished_ = schedule; !unfinished_.empty(); unfinished_ = unfinished_.subspan(1))
      runPass(*unfinished_.front());
    enterStage(Stage::Finish);
    guard.release();
    refreshTypes();
    refineDeclaredOutputs(model);
    separateOutputs(model.graph());
    checkNewNodes("a rule");
    // See the faults `skip-layer-norm`, `buffers-by-shape`, `buffers-by-name` and
    // `derived-size-names`.
    if (context_.options.valueInfo == ValueInfo::Safe) model.savedShapes = ShapeDetail::Constants;
  }

 private:
  struct ReachedPass {
    const Pass* pass;
    PassRecord* record;
  };

  bool isNeeded(const Pass& pass) const {
    return pass.isNeeded == nullptr || pass.isNeeded(context_.model);
  }

  void runPass(const Pass& pass) {
    PassRecord& record = recordOf(pass);
    if (!isNeeded(pass)) return;
    enterStage(pass.stage);
    context_.mayRelayoutWeights |= pass.relayoutsWeights;
    if (pass.addRules != nullptr) {
      if (std::ranges::count(rulePasses_, &pass, &ReachedPass::pass) == 0)
        rulePasses_.push_back({&pass, &record});
      rulesAreDue_ = true;
    }
    if (rulesAreDue_ && (pass.run != nullptr || context_.options.debug)) applyRules();
    if (pass.run != nullptr) runWholeGraphPass(pass, record);
    if (context_.options.debug) {
      fmt::print(stderr, "# after {}\n{}", pass.name, dump(context_.model));
      checkInvariants(context_.model);
      checkNewNodes(pass.name);
    }
  }

  void checkNewNodes(std::string_view author) const {
    if (!context_.options.debug && !context_.options.checksNewNodes) return;
    const int64_t opset = context_.model.opset();
    forEachNode(context_.model.graph(), [&](const Node& node) {
      if (node.id() < firstNewNode_ || node.is(Op::Opaque)) return;
      if (const std::string violation = schemaViolation(node, opset); !violation.empty()) {
        throw std::logic_error(fmt::format("{} created {}, which {} in opset {}", author,
                                           describe(node), violation, opset));
      }
    });
  }

  /// Lets the rules that end before `stage` finish their work, and turns them off.
  void enterStage(Stage stage) {
    const auto ends = [&](const ReachedPass& each) { return each.pass->rulesLastThrough < stage; };
    if (std::ranges::none_of(rulePasses_, ends)) return;
    if (rulesAreDue_ || aRuleWaits_) applyRules();
    std::erase_if(rulePasses_, ends);
    context_.someRulesHaveEnded = true;
  }

  void refreshTypes() {
    if (!std::exchange(typesAreFresh_, true)) inferTypes(context_.model);
  }

  void runWholeGraphPass(const Pass& pass, PassRecord& record) {
    Stopwatch stopwatch;
    if (pass.stage == Stage::Finish) refreshTypes();
    running_ = &pass;
    const size_t changes = pass.run(context_);
    running_ = nullptr;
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

  bool isToCome(Stage stage) const {
    return std::ranges::any_of(unfinished_, [&](const Pass* pass) {
      return pass->stage == stage && pass->run != nullptr && isNeeded(*pass);
    });
  }

  bool isOn(const Rule& rule) const {
    const PassOptions& options = context_.options;
    // A model without the default domain has no old operators either.
    return (rule.byDefault || absl::c_contains(options.enableRules, rule.name)) &&
           !absl::c_contains(options.skip, rule.name) &&
           context_.model.opset("").value_or(kNewestOpset) >= rule.minOpset;
  }

  void applyRules() {
    std::vector<ActiveRule> active;
    aRuleWaits_ = false;
    for (const auto& [pass, record] : rulePasses_) {
      for (Rule& rule : rulesOf(*pass, context_.options)) {
        if (!isOn(rule)) continue;
        // A running pass may have removed what made it needed. It then asks for a canonical graph,
        // which the rules of its own stage would restructure.
        const bool isInterrupting = running_ != nullptr && running_->stage == pass->stage;
        const bool waits = rule.waitsFor && (isInterrupting || isToCome(*rule.waitsFor));
        aRuleWaits_ |= waits;
        if (!waits) active.push_back({std::move(rule), record});
      }
    }
    Driver(context_, active).run();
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
  std::vector<ReachedPass> rulePasses_;
  std::span<const Pass* const> unfinished_;
  const Pass* running_ = nullptr;
  size_t firstNewNode_ = 0;
  bool aRuleWaits_ = false;
  bool rulesAreDue_ = false;
  bool typesAreFresh_ = false;
};

}  // namespace

std::vector<Rule> rulesOf(const Pass& pass, const PassOptions& options) {
  RuleSet set(options);
  if (pass.addRules != nullptr) pass.addRules(set);
  return set.rules();
}

PassReport runSchedule(Model& model, std::span<const Pass* const> schedule,
                       const PassOptions& options) {
  PassReport report;
  if (options.valueInfo == ValueInfo::None) model.savedShapes = ShapeDetail::Nothing;
  if (!schedule.empty() && model.opset() > kNewestOpset) {
    report.warnings.push_back(fmt::format(
        "opset {} is newer than onnxopt knows, which is {}, so its operators are left as they are",
        model.opset(), kNewestOpset));
  }
  for (const std::string& name : options.avoidOps)
    model.avoidedOps.set(static_cast<size_t>(findOp(name)));
  if (schedule.empty()) {
    separateOutputs(model.graph());
  } else if (model.hasTrainingInfo) {
    separateOutputs(model.graph());
    report.warnings.emplace_back(
        "no pass ran, because the model's training_info refers to its values by name");
  } else {
    PassManager(model, options, report).run(schedule);
  }
  for (std::string& warning : unknownOperatorWarnings(model))
    report.warnings.push_back(std::move(warning));
  return report;
}

}  // namespace onnxopt
