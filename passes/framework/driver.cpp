#include "passes/framework/driver.h"

#include <fmt/format.h>

#include "ir/shape/inference.h"
#include "ir/structure.h"

namespace onnxopt {
namespace {

constexpr int kMostRounds = 16;
constexpr size_t kMostFinelyTimedNodes = 50'000;
constexpr size_t kRewritesPerValue = 32;
constexpr size_t kRewritesForFree = 1000;

}  // namespace

Driver::Driver(PassContext& context, std::span<const ActiveRule> rules)
    : context_(context), rewriter_(context, worklist_) {
  for (const ActiveRule& active : rules) {
    if (active.rule.roots.empty()) {
      for (auto& candidates : rulesByRoot_) candidates.push_back(&active);
    }
    for (const Op root : active.rule.roots)
      rulesByRoot_[static_cast<size_t>(root)].push_back(&active);
  }
}

void Driver::run() {
  Model& model = context_.model;
  budget_ = kRewritesForFree + (kRewritesPerValue * model.valueIdLimit());
  if (model.nodeIdLimit() > kMostFinelyTimedNodes) ruleClock_ = Stopwatch::Clock::Coarse;
  bool settled = false;
  for (int round = 0; round < kMostRounds && budget_ > 0 && !settled; ++round) {
    Stopwatch stopwatch;
    if (round > 0) sortTopologically(model.graph());
    inferTypes(model);
    context_.report.figures["inference_seconds"] += stopwatch.lap();
    settled =
        (round > 0 || sweep(/*withLateRules=*/false) == 0) && sweep(/*withLateRules=*/true) == 0;
  }
  if (!settled) {
    sortTopologically(model.graph());
    context_.report.warnings.push_back(
        fmt::format("rewriting did not settle, and stopped after the rule {}; the result is valid "
                    "but may not be minimal",
                    lastRule_));
  }
  rewriter_.reportSkipped();
}

size_t Driver::sweep(bool withLateRules) {
  const size_t budgetBefore = budget_;
  worklist_.seed(context_.model.graph());
  while (Node* node = worklist_.pop()) {
    if (worklist_.takeStale(*node)) refresh(*node);
    if (rewrite(*node, withLateRules) && --budget_ == 0) break;
  }
  return budgetBefore - budget_;
}

void Driver::refresh(Node& node) {
  if (node.is(Op::Return) || !refineTypes(node)) return;
  for (const Value* output : node.outputs()) {
    if (output != nullptr) worklist_.pushReadersStale(*output);
  }
}

bool Driver::rewrite(Node& node, bool withLateRules) {
  Stopwatch stopwatch(ruleClock_);
  PassRecord* timed = nullptr;
  bool applied = false;
  for (const ActiveRule* active : rulesByRoot_[static_cast<size_t>(node.op())]) {
    if (active->rule.late && !withLateRules) continue;
    if (timed != nullptr && timed != active->record) timed->seconds += stopwatch.lap();
    timed = active->record;
    applied = rewriter_.attempt(active->rule, node);
    if (!applied) continue;
    lastRule_ = active->rule.name;
    ++timed->changes;
    ++timed->rules[std::string(lastRule_)];
    rewriter_.eraseOrphans();
    if (!node.isErased()) worklist_.pushNew(node);
    break;
  }
  if (timed != nullptr) timed->seconds += stopwatch.lap();
  return applied;
}

}  // namespace onnxopt
