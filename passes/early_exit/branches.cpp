#include "passes/early_exit/branches.h"

#include <algorithm>
#include <optional>

#include "ir/ops/flops.h"
#include "passes/early_exit/regions.h"
#include "passes/early_exit/row_cutter.h"

namespace onnxopt::early_exit {
namespace {

constexpr std::string_view kRunName = "early_exit_run";
constexpr std::string_view kSkipName = "early_exit_skip";
constexpr int kMostPlans = 4;
/// Gathering the rows takes about ten small nodes, which a batch of one should not notice.
constexpr double kLeastFlopsPerRow = 2e5;

struct Test {
  Value* verdict;
  bool skipsIfTrue;
};

Test buildTest(Builder& builder, const Condition& condition) {
  Value* flags = condition.root;
  if (flags->shape() != nullptr && product(*flags->shape()) == 1) {
    return {flags->dtype() == DType::Bool ? flags : builder.cast(flags, DType::Bool),
            condition.truth};
  }
  // Unlike a minimum or a maximum, a sum is defined for an empty batch.
  Value* exceptions = buildExceptions(builder, condition);
  Value* count = builder.reduce(Op::ReduceSum, builder.cast(exceptions, DType::Float), {}, false);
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
      alwaysRuns_[step] = node.is(Op::If) && isExitBranch(*node.subgraph("then_branch"));
    }
  }

  Branching run(bool dropsRows) {
    Branching made;
    const std::vector<Region> regions = plan();
    cuts_.resize(flow_.size());
    if (dropsRows && !regions.empty()) made.whyRowsStay = planRowCuts(regions);
    for (const Region& region : regions) {
      ++made.branches;
      for (const Step step : region.steps) {
        made.flops += flow_.flops(step);
        if (cuts_[step]) made.rowFlops += flow_.flops(step);
      }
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
      std::erase_if(regions, [&](const Region& region) { return dissolveIfSmall(region); });
      if (keepIrreplaceableValues(regions)) continue;
      if (attempt == kMostPlans || !analysis_.savings.dropUnprofitable(flopsByGuard()))
        return regions;
    }
    return {};
  }

  /// Returns Branching::whyRowsStay. The cuts rely on each other, so all are taken or none.
  std::string planRowCuts(const std::vector<Region>& regions) {
    LiveRows found = findLiveRows(analysis_, placeholders_, guards_);
    double flopsPerRow = 0;
    double cutRegions = 0;
    for (const Region& region : regions) {
      double flops = 0;
      for (const Step step : region.steps) flops += found.cuts[step] ? flow_.flops(step) : 0;
      if (flops == 0) continue;
      const Dim rows = rowCountOf(analysis_.choices.condition(region.guard));
      flopsPerRow += flops / std::max(rows.estimate(kAssumedDimension), 1.0);
      ++cutRegions;
    }
    const bool pays = cutRegions > 0 && flopsPerRow >= kLeastFlopsPerRow * cutRegions;
    if (pays) cuts_ = std::move(found.cuts);
    if (found.obstacle != nullptr) {
      return describe(*found.obstacle) + " is not known to treat each row alone";
    }
    return pays || cutRegions == 0 ? "" : "a row's work is too little to repay gathering it";
  }

  /// Unguards a region that is too small for an If of its own, unless it could meet a placeholder.
  bool dissolveIfSmall(const Region& region) {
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
    Node& branch = graph.addNode(Op::If, {test.verdict},
                                 {{"then_branch", test.skipsIfTrue ? &skip : &run},
                                  {"else_branch", test.skipsIfTrue ? &run : &skip}},
                                 0, place);
    for (const Step step : region.steps) run.moveNode(flow_.node(step));
    std::optional<RowCutter> cutter = cutRows(region, run);
    for (const Node& node : run.nodes()) {
      for (Value* output : node.outputs()) {
        if (output == nullptr || !redirectToBranch(*output, branch, run)) continue;
        run.addOutput(cutter ? cutter->withAllRows(*output) : output, {output->name});
        Builder zeros(skip);
        skip.addOutput(placeholders_.build(zeros, *output, guards_.exact.contains(output)), {});
      }
    }
  }

  std::optional<RowCutter> cutRows(const Region& region, Graph& run) const {
    const auto isCut = [&](Step step) { return cuts_[step].has_value(); };
    if (std::ranges::none_of(region.steps, isCut)) return std::nullopt;
    RowCutter cutter(run, analysis_.choices.condition(region.guard), placeholders_);
    for (const Step step : region.steps) {
      cutter.add(flow_.node(step), isCut(step) ? &*cuts_[step] : nullptr);
    }
    return cutter;
  }

  /// Gives the readers of `value` outside `run` a new output of `branch`. False if there are none.
  static bool redirectToBranch(Value& value, Node& branch, const Graph& run) {
    std::vector<Use*> outside;
    for (Use& use : value.uses()) {
      if (!run.encloses(use.user().graph())) outside.push_back(&use);
    }
    if (outside.empty()) return false;
    Value* result = branch.addOutput();
    result->type = value.type;
    for (Use* use : outside) use->set(result);
    return true;
  }

  Analysis analysis_;
  const DataFlow& flow_ = analysis_.flow;
  Placeholders placeholders_;
  double leastFlops_;
  std::vector<bool> alwaysRuns_;
  Guards guards_;
  std::vector<std::optional<RowCut>> cuts_;
};

}  // namespace

Branching addBranches(Graph& graph, double leastFlops, bool dropsRows) {
  return Brancher(graph, leastFlops).run(dropsRows);
}

bool isExitBranch(const Graph& graph) { return graph.name == kRunName || graph.name == kSkipName; }

}  // namespace onnxopt::early_exit
