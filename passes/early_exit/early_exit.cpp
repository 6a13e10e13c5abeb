#include "passes/early_exit/early_exit.h"

#include <absl/algorithm/container.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "ir/ops/flops.h"
#include "ir/structure.h"
#include "ir/support/error.h"
#include "passes/early_exit/branches.h"
#include "passes/early_exit/calibration.h"
#include "passes/early_exit/closed_gates.h"
#include "passes/early_exit/exit_change.h"
#include "passes/early_exit/nested_selects.h"
#include "passes/early_exit/ramps.h"

namespace onnxopt::early_exit {
namespace {

constexpr std::string_view kDropRows = "drop-finished-rows";
/// The first in which the branches of an If may differ in shape.
constexpr int64_t kLeastOpset = 11;
/// Branches at every level would double the nesting, and protobuf reads 31 levels.
constexpr int kDeepestNesting = 12;
/// One condition's branches can uncover those of another that competed for the same nodes.
constexpr int kMostRounds = 3;
/// A user who names ramps expects to skip more of the work than this.
constexpr double kDisappointingShare = 0.2;

/// What a branch must save: about the time that an If takes, or in a tiny model a hundredth of all.
double leastSavingIn(double modelFlops) { return std::clamp(modelFlops / 100, 1e3, 1e5); }

struct Survey {
  /// All but the branches of this pass, which stay flat.
  std::vector<Graph*> graphs;
  int nesting = 0;
  bool hasExits = false;

  explicit Survey(const Model& model) { visit(model.graph(), 0, false); }

  void visit(Graph& graph, int depth, bool withinExit) {
    withinExit |= isExitBranch(graph);
    hasExits |= withinExit;
    nesting = std::max(nesting, depth);
    if (!withinExit) graphs.push_back(&graph);
    for (const Node& node : graph.nodes()) {
      if (!node.hasSubgraphs()) continue;
      for (Graph* subgraph : node.subgraphs()) visit(*subgraph, depth + 1, withinExit);
    }
  }
};

/// Why the model cannot take branches, or empty.
std::string obstacleIn(const Model& model, bool addsDefault) {
  if (model.opset() < kLeastOpset) {
    return fmt::format("early-exit needs opset {0}, and the model has {1}; add --opset {0}",
                       kLeastOpset, model.opset());
  }
  if (addsDefault && model.irVersion < 4) {
    return "--exit-ramps needs IR version 4 for the default of exit_thresholds; export again";
  }
  if (Survey(model).nesting > kDeepestNesting) {
    return fmt::format("early-exit cannot add branches to subgraphs nested more than {} deep",
                       kDeepestNesting);
  }
  return {};
}

class EarlyExit {
 public:
  explicit EarlyExit(PassContext& context)
      : context_(context), model_(context.model), options_(context.options.earlyExit) {}

  size_t run() {
    // A dead reader would pin all that it reads.
    changes_ += eraseDeadCode(model_);
    context_.simplify();
    const double flops = estimateFlops(model_.graph());
    leastFlops_ = leastSavingIn(flops);
    const size_t gates = rewriteGraphs(pruneClosedGates);
    changes_ += gates;
    for (int round = 0; round < kMostRounds; ++round) {
      changes_ += rewriteGraphs([&](Graph& graph) { return unnestSelects(graph, leastFlops_); });
      if (round == 0 && !options_.ramps.empty()) convertRamps();
      if (rewriteGraphs([&](Graph& graph) { return branch(graph); }) == 0) break;
    }
    report(gates, flops);
    return changes_ + made_.branches;
  }

 private:
  /// Afterwards the graphs are sorted and typed again.
  template <typename Rewrite>
  size_t rewriteGraphs(Rewrite rewrite) {
    size_t changes = 0;
    for (Graph* graph : Survey(model_).graphs) changes += rewrite(*graph);
    if (changes > 0) {
      sortTopologically(model_.graph());
      eraseDeadCode(model_);
      context_.simplify();
    }
    return changes;
  }

  size_t branch(Graph& graph) {
    const Builder builder(graph);
    const bool dropsRows = !absl::c_contains(context_.options.skip, kDropRows) &&
                           builder.has(Op::NonZero) && builder.has(Op::CumSum);
    const Branching made = addBranches(graph, leastFlops_, dropsRows);
    if (made_.whyRowsStay.empty()) made_.whyRowsStay = made.whyRowsStay;
    made_.rowFlops += made.rowFlops;
    made_.branches += made.branches;
    made_.flops += made.flops;
    return made.branches;
  }

  void convertRamps() {
    const Ramps ramps = findRamps(model_, options_.ramps);
    const auto [thresholds, savings] = calibrate(context_, ramps);
    sampleSavings_ = savings;
    selectAmongRamps(model_, ramps, *options_.rule, thresholds);
    context_.report.intendedChanges.push_back(exitChange(ramps, *options_.rule, thresholds));
    ++changes_;
  }

  void report(size_t gates, double flops) const {
    PassReport& report = context_.report;
    report.figures["exit_branches"] += static_cast<double>(made_.branches);
    if (gates > 0) {
      report.notes.push_back(fmt::format("early-exit: pruned {} {} always zero", gates,
                                         gates == 1 ? "gate that is" : "gates that are"));
    }
    if (made_.branches > 0) {
      report.notes.push_back(fmt::format(
          "early-exit: {} {} can skip up to {:.0f}% of the estimated FLOPs", made_.branches,
          made_.branches == 1 ? "branch" : "branches", 100 * std::min(made_.flops / flops, 1.0)));
      reportRows(flops);
      if (!options_.ramps.empty() && made_.flops < kDisappointingShare * flops) {
        report.warnings.push_back("early-exit found little to skip: " + diagnosis());
      }
    } else if (Survey(model_).hasExits) {
      report.notes.emplace_back("early-exit: the model already skips what it can");
    } else if (gates == 0) {
      report.warnings.push_back("early-exit found nothing to skip: " + diagnosis());
    }
    if (sampleSavings_) reportSampleSavings(*sampleSavings_);
  }

  void reportRows(double flops) const {
    PassReport& report = context_.report;
    const double share = std::min(made_.rowFlops / flops, 1.0);
    report.figures["exit_live_row_share"] = share;
    if (share > 0) {
      report.notes.push_back(fmt::format(
          "early-exit: {:.0f}% of the FLOPs run only on the rows that have not left", 100 * share));
    }
    if (!made_.whyRowsStay.empty()) {
      report.notes.push_back(
          fmt::format("early-exit: {} skipped only once all rows have left, as {}",
                      share > 0 ? "some layers are" : "a layer is", made_.whyRowsStay));
    }
  }

  void reportSampleSavings(const SampleSavings& savings) const {
    double saved = 0;
    if (made_.flops > 0) {
      saved = std::lerp(savings.byBatch, savings.byRow, made_.rowFlops / made_.flops);
    }
    context_.report.figures["exit_flops_saved"] = savings.byRow;
    context_.report.figures["exit_batch_flops_saved"] = saved;
    context_.report.notes.push_back(fmt::format(
        "early-exit: in batches like the samples, {:.1f}% of the FLOPs are saved", 100 * saved));
  }

  std::string diagnosis() const {
    if (!options_.ramps.empty()) {
      return "the later ramps add too little work, or other outputs need it. List the ramps from "
             "shallow to deep, and drop other outputs with --keep-outputs";
    }
    std::vector<std::string> ramps = likelyExitRamps(model_);
    if (ramps.empty()) return "no Where or gate leaves enough work unneeded for a whole batch";
    std::ranges::transform(ramps, ramps.begin(), printable);
    return fmt::format("the model does not choose among its outputs. Try --exit-ramps {}",
                       fmt::join(ramps, ","));
  }

  PassContext& context_;
  Model& model_;
  const EarlyExitOptions& options_;
  double leastFlops_ = 0;
  size_t changes_ = 0;
  Branching made_;
  std::optional<SampleSavings> sampleSavings_;
};

size_t runEarlyExit(PassContext& context) {
  checkRampOptions(context.options);
  const bool hasRamps = !context.options.earlyExit.ramps.empty();
  const std::string obstacle = obstacleIn(context.model, hasRamps);
  if (obstacle.empty()) return EarlyExit(context).run();
  if (hasRamps) throw UsageError(obstacle);
  context.report.warnings.push_back(obstacle);
  return 0;
}

}  // namespace

Pass pass() {
  return {.name = "early-exit",
          .summary = "Skip the later layers for the rows that have left at a ramp",
          .stage = Stage::Restructure,
          .trigger = Trigger::Name,
          .run = runEarlyExit,
          .features = {{kDropRows, "Take the rows that have left out of the batch"}},
          .readsSamples = true};
}

}  // namespace onnxopt::early_exit
