#include "passes/pipeline/change_opset.h"

#include <absl/algorithm/container.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <array>

#include "ir/opset/convert.h"
#include "ir/shape/inference.h"
#include "ir/structure.h"
#include "ir/support/error.h"
#include "passes/framework/pass_manager.h"
#include "passes/lower/opset_change.h"
#include "passes/pipeline/registry.h"
#include "passes/user_rules/rule_file.h"

namespace onnxopt {
namespace {

/// The newest that ONNX Runtime 1.32 loads.
constexpr int64_t kNewestRuntimeOpset = 28;

/// These make operands constant and remove nodes, and add none that an older opset lacks.
constexpr auto kFoldingPasses =
    std::to_array<std::string_view>({"inline-functions", "fold-constants", "prune-branches",
                                     "simplify-shapes", "eliminate-dead-code"});

bool hasObstacle(const Graph& graph, int64_t from, int64_t to) {
  return from != 0 && from != to && anyNode(graph, [&](const Node& node) {
           return !lower::obstacleTo(to, node, from).empty();
         });
}

/// Of the folding passes, those that `options` has. Only inlined nodes can be decomposed, so
/// functions are inlined in any case if one needs that.
std::vector<std::string> passesBeforeConversion(Model& model, int64_t opset,
                                                const PassOptions& options) {
  liftConstantNodes(model.graph());
  inferTypes(model);
  const bool mustInline = absl::c_any_of(model.functions, [&](const Function& function) {
    return hasObstacle(*function.body, user_rules::versionIn(function, ""), opset);
  });
  std::vector<std::string> passes;
  if (mustInline) passes.emplace_back("inline-functions");
  if (!mustInline && !hasObstacle(model.graph(), model.opset(), opset)) return passes;
  for (const Pass* pass : scheduleOf(options)) {
    if (absl::c_contains(kFoldingPasses, pass->name) && !absl::c_contains(passes, pass->name))
      passes.emplace_back(pass->name);
  }
  return passes;
}

/// Gives each of the user's rules to one of the two runs, by having the other skip it.
void shareOutUserRules(int64_t opset, PassOptions& before, PassOptions& after) {
  for (const user_rules::UserRule& rule : user_rules::loadRules(after.ruleFiles)) {
    const bool isNewer = std::max(user_rules::versionIn(*rule.pattern, ""),
                                  user_rules::versionIn(*rule.replacement, "")) > opset;
    (isNewer ? after : before).skip.push_back(rule.name);
    if (isNewer) before.ruleFiles = after.ruleFiles;
  }
}

std::string noteOfConversion(int64_t from, int64_t to, const OperatorCounts& decomposed) {
  std::vector<std::string> parts;
  for (const auto& [name, count] : decomposed) parts.push_back(fmt::format("{} {}", count, name));
  return fmt::format("Converted opset {} to {}{}{}", from, to,
                     parts.empty() ? "" : ", decomposing ", fmt::join(parts, ", "));
}

}  // namespace

PassReport changeOpset(std::unique_ptr<Model>& model, int64_t opset, PassOptions& options) {
  const int64_t from = model->opset();
  if (from == opset || (from == 0 && model->functions.empty())) return {};
  requireConvertible(*model, opset);
  if (opset > kNewestRuntimeOpset && from <= kNewestRuntimeOpset) {
    throw Error(fmt::format("ONNX Runtime would not load opset {}; the newest that it loads is {}",
                            opset, kNewestRuntimeOpset));
  }
  PassOptions before{.passes = passesBeforeConversion(*model, opset, options),
                     .skip = options.skip,
                     .foldLimit = options.foldLimit,
                     .threads = options.threads,
                     .debug = options.debug,
                     .valueInfo = ValueInfo::All};
  // The faults depend on the final graph.
  before.skip.emplace_back("work-around-faults");
  if (opset < from) shareOutUserRules(opset, before, options);
  PassReport report;
  if (!before.passes.empty() || !before.ruleFiles.empty())
    report = runSchedule(*model, scheduleOf(before), before);
  // What is still true of them, the passes after the conversion report again.
  report.skipped.clear();
  report.warnings.clear();
  report.notes.push_back(noteOfConversion(from, opset, lower::changeOpset(model, opset)));
  return report;
}

void prependReport(const PassReport& earlier, PassReport& report) {
  report.notes.insert(report.notes.begin(), earlier.notes.begin(), earlier.notes.end());
  report.warnings.insert(report.warnings.begin(), earlier.warnings.begin(), earlier.warnings.end());
  for (const PassRecord& old : earlier.passes) {
    const auto found = std::ranges::find(report.passes, old.name, &PassRecord::name);
    PassRecord& record =
        found != report.passes.end() ? *found : report.passes.emplace_back(old.name);
    record.changes += old.changes;
    record.seconds += old.seconds;
    for (const auto& [rule, count] : old.rules) record.rules[rule] += count;
  }
}

}  // namespace onnxopt
