#include "passes/user_rules/user_rules.h"

#include <absl/algorithm/container.h>
#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <set>

#include "ir/structure.h"
#include "ir/support/error.h"
#include "passes/cleanup/inline_functions.h"
#include "passes/framework/driver.h"
#include "passes/framework/options.h"
#include "passes/framework/unknown_operators.h"
#include "passes/user_rules/replacement.h"

// The rules first run alone, on the model as it was given and again once functions are inlined.
// Those that cannot fight with ours then stay on beside them, for the patterns that ours expose.

namespace onnxopt::user_rules {
namespace {

constexpr std::string_view kPassName = "user-rules";

/// For each node that a rule made, by id: the rules that led to it.
using Lineage = absl::flat_hash_map<uint32_t, std::set<std::string>>;

bool shrinksGraph(const UserRule& rule) {
  const auto isOperator = [](const Node& node) { return knownOp(node) != Op::Constant; };
  return std::ranges::count_if(rule.replacement->body->nodes(), isOperator) <
         std::ssize(rule.nodes);
}

/// Whether neither we nor the rule itself would rebuild its pattern from its replacement.
bool isFinal(const UserRule& rule) {
  const auto isOurs = [](const Node& node) {
    return node.opName().domain.empty() && knownOp(node) != Op::Constant;
  };
  return shrinksGraph(rule) ||
         (isOurs(*rule.nodes.front()) && !anyNode(*rule.replacement->body, isOurs));
}

Rule asRule(const UserRule& rule, const std::shared_ptr<Lineage>& lineage) {
  const auto apply = [rule, lineage, shrinks = shrinksGraph(rule)](Node& root, Rewriter& rewriter) {
    const std::optional<Match> match = matchAt(rule, root);
    if (!match) return false;
    std::set<std::string> origins;
    for (const Node* node : match->nodes) {
      if (const auto found = lineage->find(node->id()); found != lineage->end())
        origins.insert(found->second.begin(), found->second.end());
    }
    // A replacement may well contain its own pattern.
    if (!origins.insert(rule.name).second && !shrinks) return false;
    for (const Node* node : replaceMatch(rule, *match, rewriter)) (*lineage)[node->id()] = origins;
    return true;
  };
  std::vector<Op> roots{Op::Opaque};
  if (const Op op = knownOp(*rule.nodes.front()); op != Op::Opaque) roots.push_back(op);
  return {.name = rule.name, .summary = {}, .roots = roots, .apply = apply, .minOpset = 1};
}

bool inlinesFunctions(const PassOptions& options) {
  return !absl::c_contains(options.skip, "inline-functions") &&
         (absl::c_contains(options.passes, "default") ||
          absl::c_contains(options.passes, "inline-functions"));
}

/// An operator that ONNX lacks is more likely misspelled if the rule never matched.
void noteUnknownOperators(const UserRule& rule, PassReport& report) {
  for (const Node* node : rule.nodes) {
    const OpName& name = node->opName();
    if (!name.domain.empty() || !isUnknownOperator(name.type)) continue;
    report.notes.push_back("Rule " + quote(rule.name) + " matched nothing, and " +
                           complaintAboutOperator(name.type));
    return;
  }
}

size_t runAlone(PassContext& context) {
  PassRecord& record = *std::ranges::find(context.report.passes, kPassName, &PassRecord::name);
  const auto lineage = std::make_shared<Lineage>();
  std::vector<ActiveRule> active;
  const std::vector<UserRule> rules = loadRules(context.options.ruleFiles);
  for (const UserRule& rule : rules) {
    if (absl::c_contains(context.options.skip, rule.name)) continue;
    record.rules.emplace(rule.name, 0);
    active.push_back({asRule(rule, lineage), &record});
  }
  Driver(context, active).run();
  const size_t inlined = inlinesFunctions(context.options) ? cleanup::inlineFunctions(context) : 0;
  if (inlined > 0) {
    liftConstantNodes(context.model.graph());
    Driver(context, active).run();
  }
  for (const UserRule& rule : rules) {
    const auto matches = record.rules.find(rule.name);
    if (matches != record.rules.end() && matches->second == 0)
      noteUnknownOperators(rule, context.report);
  }
  return inlined;
}

void addLastingRules(RuleSet& rules) {
  const auto lineage = std::make_shared<Lineage>();
  for (const UserRule& user : loadRules(rules.options().ruleFiles)) {
    Rule rule = asRule(user, lineage);
    rule.waitsFor = Stage::Surgery;
    // The others are listed only so that --skip-passes knows their names.
    if (!isFinal(user)) rule.apply = [](Node&, Rewriter&) { return false; };
    rules.add(std::move(rule));
  }
}

}  // namespace

Pass pass() {
  return {.name = kPassName,
          .summary = "Apply the rewrites of --rules",
          .stage = Stage::Surgery,
          .trigger = Trigger::Option,
          .isRequested = [](const PassOptions& options) { return !options.ruleFiles.empty(); },
          .addRules = addLastingRules,
          .run = runAlone};
}

}  // namespace onnxopt::user_rules
