#include "passes/user_rules/rule_file.h"

#include <absl/container/flat_hash_set.h>
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "ir/io/load.h"
#include "ir/structure.h"
#include "ir/support/error.h"
#include "passes/framework/unknown_operators.h"

namespace onnxopt::user_rules {
namespace {

constexpr size_t kMostRuleNodes = 256;

[[noreturn]] void refuseRule(const Model& file, std::string_view rule, std::string_view why) {
  throw UsageError(
      fmt::format("{}: rule {}: {}", printable(file.sourcePath.string()), quote(rule), why));
}

std::set<std::string> referencesIn(const Function& function) {
  std::set<std::string> names;
  for (const Node& node : function.body->nodes()) {
    for (const Attribute& attribute : node.attributes()) {
      if (const auto* reference = std::get_if<AttributeReference>(&attribute.value))
        names.insert(reference->name);
    }
  }
  return names;
}

void collectSources(const Value* value, absl::flat_hash_set<const Value*>& sources) {
  if (value == nullptr || !sources.insert(value).second || value->producer() == nullptr) return;
  for (const Use& use : value->producer()->operands()) collectSources(use.value(), sources);
}

/// Checks one rule, and fills in what matching needs.
class RuleChecker {
 public:
  explicit RuleChecker(UserRule& rule)
      : rule_(rule), pattern_(*rule.pattern->body), replacement_(*rule.replacement->body) {}

  void run() {
    checkNodes(*rule_.pattern);
    checkNodes(*rule_.replacement);
    checkCount("inputs", pattern_.inputs().size(), replacement_.inputs().size());
    checkCount("outputs", pattern_.outputCount(), replacement_.outputCount());
    const std::set<std::string> captured = referencesIn(*rule_.pattern);
    for (const std::string& name : referencesIn(*rule_.replacement)) {
      if (!captured.contains(name))
        refuse("'replace' uses the attribute " + quote("@" + name) + ", and 'find' does not");
    }
    checkPorts();
    orderNodes();
    findLateInputs();
  }

 private:
  [[noreturn]] void refuse(std::string_view why) const { refuseRule(*rule_.file, rule_.name, why); }

  void checkCount(std::string_view what, size_t found, size_t replaced) const {
    if (found == replaced) return;
    refuse(fmt::format("'find' has {} {}, and 'replace' has {}", found, what, replaced));
  }

  void checkNodes(const Function& function) const {
    const std::string side = quote(function.name->domain);
    if (function.body->nodeCount() > kMostRuleNodes)
      refuse(fmt::format("{} has more than {} nodes", side, kMostRuleNodes));
    for (const Node& node : function.body->nodes()) {
      const OpName& name = node.opName();
      if (node.hasSubgraphs()) refuse(describe(node) + " has a subgraph, which no rule may have");
      if (versionIn(function, name.domain) == 0) {
        refuse(fmt::format("{} uses {}, so its opset_import needs the domain \"{}\"", side,
                           quote(name.type), printable(name.domain)));
      }
      // A pattern may name such an operator, to repair a model that has it.
      if (&function == rule_.replacement && name.domain.empty() && isUnknownOperator(name.type))
        refuse(complaintAboutOperator(name.type));
    }
  }

  void checkPorts() const {
    if (pattern_.outputCount() == 0) refuse("it has no output");
    for (size_t i = 0; i < pattern_.outputCount(); ++i) {
      const Node* producer = pattern_.output(i)->producer();
      if (producer == nullptr || knownOp(*producer) == Op::Constant)
        refuse("no operator in 'find' computes its output " + quote(pattern_.output(i)->name));
    }
    for (const Value* input : pattern_.inputs()) {
      if (input->isUnused()) refuse("'find' does not read its input " + quote(input->name));
    }
  }

  void orderNodes() {
    const auto feedsNode = [](const Value* value) {
      return value != nullptr && std::ranges::any_of(value->uses(), [](const Use& use) {
               return !use.user().is(Op::Return);
             });
    };
    for (const Node* node = pattern_.lastNode(); node != nullptr; node = node->previous()) {
      if (knownOp(*node) == Op::Constant) continue;
      if (node->isUnused()) refuse("nothing in 'find' reads " + describe(*node));
      if (!rule_.nodes.empty() && std::ranges::none_of(node->outputs(), feedsNode)) {
        refuse(fmt::format("all nodes in 'find' must lead to one, but it ends in both {} and {}",
                           describe(*node), describe(*rule_.nodes.front())));
      }
      rule_.nodes.push_back(node);
    }
  }

  void findLateInputs() {
    for (size_t i = 0; i < pattern_.outputCount(); ++i) {
      absl::flat_hash_set<const Value*> sources;
      collectSources(pattern_.output(i), sources);
      for (const Value* input : pattern_.inputs()) {
        if (!sources.contains(input) && std::ranges::count(rule_.lateInputs, input) == 0)
          rule_.lateInputs.push_back(input);
      }
    }
  }

  UserRule& rule_;
  const Graph& pattern_;
  const Graph& replacement_;
};

void addRulesOf(const std::shared_ptr<const Model>& file, std::vector<UserRule>& rules) {
  std::map<std::string, const Function*> replacements;
  const size_t first = rules.size();
  for (const Function& function : file->functions) {
    const auto& [domain, name] = std::tie(function.name->domain, function.name->type);
    if (domain == "find") {
      rules.push_back({.name = name, .file = file, .pattern = &function});
    } else if (domain != "replace") {
      refuseRule(*file, name, "its domain is " + quote(domain) + ", not 'find' or 'replace'");
    } else if (!replacements.emplace(name, &function).second) {
      refuseRule(*file, name, "'replace' has two functions of that name");
    }
  }
  std::set<std::string_view> names;
  for (size_t i = 0; i < rules.size(); ++i) {
    UserRule& rule = rules[i];
    if (!names.insert(rule.name).second) refuseRule(*file, rule.name, "that name is taken");
    if (i < first) continue;
    const auto replacement = replacements.extract(rule.name);
    if (!replacement) refuseRule(*file, rule.name, "'replace' has no function of that name");
    rule.replacement = replacement.mapped();
    RuleChecker(rule).run();
  }
  if (!replacements.empty())
    refuseRule(*file, replacements.begin()->first, "'find' has no function of that name");
  if (rules.size() == first) {
    throw UsageError(printable(file->sourcePath.string()) +
                     ": it holds no rule, which is a function in the domain 'find'");
  }
}

}  // namespace

std::vector<UserRule> loadRules(std::span<const std::filesystem::path> files) {
  std::vector<UserRule> rules;
  for (const std::filesystem::path& path : files) addRulesOf(loadModel(path), rules);
  return rules;
}

int64_t versionIn(const Function& function, std::string_view domain) {
  const auto found = std::ranges::find(function.opsets, domain, &OpsetImport::domain);
  return found != function.opsets.end() ? found->version : 0;
}

}  // namespace onnxopt::user_rules
