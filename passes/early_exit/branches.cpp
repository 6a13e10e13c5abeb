#include "passes/early_exit/branches.h"

#include <algorithm>

#include "passes/early_exit/regions.h"

namespace onnxopt::early_exit {
namespace {

constexpr std::string_view kRunName = "early_exit_run";
constexpr std::string_view kSkipName = "early_exit_skip";
constexpr int kMostPlans = 4;

struct Test {
  Value* verdict;
  bool skipsIfTrue;
};

Test buildTest(Builder& builder, const Condition& condition) {
  Value* flags = condition.root;
  if (flags->dtype() != DType::Bool) flags = builder.cast(flags, DType::Bool);
  if (flags->shape() != nullptr && product(*flags->shape()) == 1) return {flags, condition.truth};
  // Unlike a minimum or a maximum, a sum is defined for an empty batch.
  Value* exceptions = condition.truth ? builder.create(op::Not, {flags}) : flags;
  Value* count = builder.reduce(op::ReduceSum, builder.cast(exceptions, DType::Float), {}, false);
  return {builder.cast(count, DType::Bool), false};
}

class Brancher {
 public:
  Brancher(Graph& graph, double leastFlops)
      : analysis_(graph, leastFlops),
        placeholders_(flow_),
        leastFlops_(leastFlops),
        alwaysRuns_(flow_.size()) {
    // Earlier branches stay where they are, which keeps the chain flat.
    for (Step step = 0; step < flow_.size(); ++step) {
      const Node& node = flow_.node(step);
      alwaysRuns_[step] = node.is(op::If) && isExitBranch(*node.subgraph("then_branch"));
    }
  }

  Branching run() {
    Branching made;
    for (const Region& region : plan()) {
      ++made.branches;
      for (const Step step : region.steps) made.flops += flow_.flops(step);
      outline(region);
    }
    return made;
  }

 private:
  /// A plan can show that a condition saves less than it promised, or that a value cannot leave its
  /// branch. Either is corrected in the next plan.
  std::vector<Region> plan() {
    for (int attempt = 1; attempt <= kMostPlans; ++attempt) {
      guards_ = assignGuards(analysis_, placeholders_, alwaysRuns_);
      std::vector<Region> regions = formRegions(flow_, analysis_.choices, guards_);
      std::erase_if(regions, [&](const Region& region) { return dissolveIfTrifling(region); });
      if (keepIrreplaceableValues(regions)) continue;
      if (attempt == kMostPlans || !analysis_.savings.dropUnprofitable(flopsByGuard()))
        return regions;
    }
    return {};
  }

  /// Unguards a region that is too small for an If of its own, unless it could meet a placeholder.
  bool dissolveIfTrifling(const Region& region) {
    double flops = 0;
    for (const Step step : region.steps) flops += skippableFlops(flow_, step);
    if (flops >= leastFlops_) return false;
    for (const Step step : region.steps) {
      for (const Value* value : flow_.reads(step)) {
        const std::optional<Step> producer = flow_.producerOf(value);
        const bool isGuarded = producer && guards_.of[*producer] != kNever;
        if (isGuarded && !std::ranges::binary_search(region.steps, *producer)) return false;
      }
    }
    for (const Step step : region.steps) guards_.of[step] = kNever;
    return true;
  }

  std::vector<double> flopsByGuard() const {
    std::vector<double> flops(analysis_.choices.tree().size());
    for (Step step = 0; step < flow_.size(); ++step) {
      flops[guards_.of[step]] += skippableFlops(flow_, step);
    }
    return flops;
  }

  /// Unguards what would pass a string, a sequence or a value of unknown type out of its region.
  /// Returns whether there was any.
  bool keepIrreplaceableValues(const std::vector<Region>& regions) {
    std::vector<const Region*> regionOf(flow_.size());
    for (const Region& region : regions) {
      for (const Step step : region.steps) regionOf[step] = &region;
    }
    bool found = false;
    for (Step step = 0; step < flow_.size(); ++step) {
      for (const Value* value : flow_.reads(step)) {
        const std::optional<Step> producer = flow_.producerOf(value);
        const Region* home = producer ? regionOf[*producer] : nullptr;
        if (home == nullptr || home == regionOf[step] || placeholders_.canStandFor(*value))
          continue;
        alwaysRuns_[*producer] = true;
        found = true;
      }
    }
    return found;
  }

  void outline(const Region& region) {
    Graph& graph = flow_.graph();
    Graph& run = graph.model().newGraph();
    Graph& skip = graph.model().newGraph();
    run.name = kRunName;
    skip.name = kSkipName;

    Node* place = flow_.node(region.steps.back()).next();
    Builder builder(graph, place);
    const Test test = buildTest(builder, analysis_.choices.condition(region.guard));
    Node& branch = graph.addNode(op::If, {test.verdict},
                                 {{"then_branch", test.skipsIfTrue ? &skip : &run},
                                  {"else_branch", test.skipsIfTrue ? &run : &skip}},
                                 0, place);
    for (const Step step : region.steps) run.moveNode(flow_.node(step));
    for (const Node& node : run.nodes()) {
      for (Value* output : node.outputs()) {
        if (output != nullptr) passOut(*output, branch, run, skip);
      }
    }
  }

  /// Makes `value` an output of `branch`, if anything outside reads it.
  void passOut(Value& value, Node& branch, Graph& run, Graph& skip) const {
    std::vector<Use*> outside;
    for (Use& use : value.uses()) {
      if (!run.encloses(use.user().graph())) outside.push_back(&use);
    }
    if (outside.empty()) return;
    Value* result = branch.addOutput();
    result->type = value.type;
    for (Use* use : outside) use->set(result);
    Builder builder(skip);
    run.addOutput(&value, {value.name});
    skip.addOutput(placeholders_.build(builder, value, guards_.exact.contains(&value)), {});
  }

  Analysis analysis_;
  const DataFlow& flow_ = analysis_.flow;
  Placeholders placeholders_;
  double leastFlops_;
  std::vector<bool> alwaysRuns_;
  Guards guards_;
};

}  // namespace

Branching addBranches(Graph& graph, double leastFlops) { return Brancher(graph, leastFlops).run(); }

bool isExitBranch(const Graph& graph) { return graph.name == kRunName || graph.name == kSkipName; }

}  // namespace onnxopt::early_exit
