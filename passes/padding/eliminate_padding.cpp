#include <absl/algorithm/container.h>
#include <absl/container/flat_hash_set.h>
#include <fmt/format.h>

#include <algorithm>

#include "ir/ops/flops.h"
#include "ir/ops/operands.h"
#include "ir/shape/inference.h"
#include "ir/structure.h"
#include "ir/support/error.h"
#include "passes/framework/measuring.h"
#include "passes/padding/embedding.h"
#include "passes/padding/mask_search.h"
#include "passes/padding/packer.h"
#include "passes/padding/padding.h"
#include "passes/padding/padding_check.h"
#include "passes/padding/real_tokens.h"
#include "passes/padding/self_check.h"

namespace onnxopt::padding {
namespace {

constexpr std::string_view kAttentionByRow = "attention-by-row";
/// The first with CumSum and Range.
constexpr int64_t kOldestOpset = 11;
/// Each embedding takes a few walks over the graph.
constexpr size_t kMostEmbeddings = 8;

/// A marked embedding.
struct Request {
  Node* embedding;
  PaddingSource source;
  /// What messages call the node, which may be gone by then.
  std::string subject;
};

void decline(PassContext& context, const Request& request, std::string_view reason) {
  context.report.warnings.push_back(
      fmt::format("padding is still computed after {}: {}", request.subject, reason));
}

/// One request for each marked embedding, those with the largest tables first.
std::vector<Request> readMarkers(PassContext& context) {
  std::vector<Request> requests;
  absl::flat_hash_set<const Node*> seen;
  for (const Node* marker : findPaddingMarkers(context.model)) {
    Node* embedding = embeddingMarkedBy(*marker);
    if (isContextRead(*marker)) {
      context.report.warnings.push_back(fmt::format(
          "the padding marker {} stays and is ignored, because its context is read; export the "
          "forward pass alone",
          quote(marker->name)));
    } else if (embedding == nullptr && followsEmbedding(*marker)) {
      context.report.warnings.push_back(fmt::format(
          "the padding marker {} follows no embedding, and is only removed", quote(marker->name)));
    } else if (embedding != nullptr && seen.insert(embedding).second) {
      requests.push_back({embedding, sourceIn(*marker), describeEmbedding(*embedding)});
    }
  }
  std::ranges::stable_sort(requests, std::greater(),
                           [](const Request& request) { return tableSizeOf(*request.embedding); });
  if (requests.size() > kMostEmbeddings) {
    context.report.warnings.push_back(
        fmt::format("only the {} largest of {} marked embeddings are packed", kMostEmbeddings,
                    requests.size()));
    requests.resize(kMostEmbeddings);
  }
  return requests;
}

/// Dynamic quantization takes its scale from all positions, so no mask keeps padding out of it.
bool quantizesDynamically(const Graph& graph) {
  // By name, to cover ONNX Runtime's DynamicQuantizeMatMul and DynamicQuantizeLSTM too.
  return anyNode(
      graph, [](const Node& node) { return node.opName().type.starts_with("DynamicQuantize"); });
}

/// Why `request` cannot be met, as far as that shows while the marker is in place. Else empty.
std::string obstacleTo(const Request& request) {
  const Model& model = request.embedding->model();
  if (!request.source.isKnown()) {
    return "the model does not give the pad id; give --pad-id or --padding-mask";
  }
  if (&request.embedding->graph() != &model.graph()) return "it is not in the main graph";
  if (model.opset() < kOldestOpset) {
    return fmt::format("packing needs opset {0}; give --opset {0}", kOldestOpset);
  }
  for (const Op needed : {Op::ArgMin, Op::CumSum, Op::NonZero, Op::Range}) {
    if (Builder(model.graph()).has(needed)) continue;
    return fmt::format("packing needs {}, which is to be avoided", nameOf(needed));
  }
  if (quantizesDynamically(model.graph())) {
    return "dynamic quantization takes its scales from padding too, so results would change; "
           "eliminate padding first, then quantize";
  }
  return {};
}

/// Completes the requests from the options, and keeps those that may be met.
std::vector<Request> keepFeasible(PassContext& context, std::vector<Request> requests) {
  std::vector<Request> admitted;
  for (Request& request : requests) {
    PaddingOptions options = context.options.padding;
    // The pad id is the token embedding's, and need not fit the table of token types.
    const auto rows = dimensionOf(request.embedding->input(0), 0).constant();
    if (!admitted.empty() && rows && options.padId >= *rows) options.padId.reset();
    request.source = resolveSource(*request.embedding, request.source, options, context.report);
    if (const std::string obstacle = obstacleTo(request); !obstacle.empty()) {
      decline(context, request, obstacle);
    } else {
      admitted.push_back(std::move(request));
    }
  }
  return admitted;
}

/// Takes the markers out and simplifies what they hid, following the embeddings through both.
size_t unmark(PassContext& context, std::vector<Request>& requests, bool lowersEmbeddings) {
  Graph& graph = context.model.graph();
  for (const Request& request : requests) {
    Value* result = request.embedding->output();
    graph.addOutput(result, {result->name});
  }
  size_t changes = removePaddingMarkers(context.model);
  if (lowersEmbeddings) changes += lowerEmbeddings(context.model);
  if (!requests.empty()) context.simplify();
  for (auto request = requests.rbegin(); request != requests.rend(); ++request) {
    request->embedding = graph.output(graph.outputCount() - 1)->producerIf(Op::Gather);
    graph.eraseOutput(graph.outputCount() - 1);
  }
  return changes;
}

/// What the plans for one embedding add up to.
struct Coverage {
  size_t nodes = 0;
  double flops = 0;
  bool multiplies = false;
  size_t attentions = 0;
  size_t attentionsByRow = 0;
};

Coverage coverageOf(std::span<const PackingPlan> plans) {
  Coverage coverage;
  absl::flat_hash_set<const Node*> packed;
  for (const PackingPlan& plan : plans) {
    for (const PackedNode& each : plan.nodes) {
      coverage.multiplies |= each.multiplies();
      packed.insert(each.node);
      if (!each.attention) continue;
      for (const RowTensor& tensor : each.attention->tensors) {
        if (tensor.source == RowTensor::Source::Computed) packed.insert(tensor.value->producer());
      }
    }
  }
  for (const PackingPlan& plan : plans) {
    for (const Node& node : plan.layouts->graph().nodes()) {
      const bool attends = isAttention(node, *plan.layouts);
      coverage.attentions += attends ? 1 : 0;
      if (!packed.contains(&node)) continue;
      ++coverage.nodes;
      coverage.flops += estimateFlops(node);
      coverage.attentionsByRow += attends ? 1 : 0;
    }
  }
  return coverage;
}

void reportPacking(PassContext& context, const Request& request, const Coverage& coverage,
                   std::string_view attentionObstacle) {
  PassReport& report = context.report;
  const double share = coverage.flops / std::max(estimateFlops(context.model.graph()), 1.0);
  report.figures["packed_flops_share"] += share;
  report.figures["attentions_by_row"] += static_cast<double>(coverage.attentionsByRow);
  report.notes.push_back(
      fmt::format("Padding: {} nodes after {} now run on real tokens only, {:.0f}% of the FLOPs",
                  coverage.nodes, request.subject, 100 * share));
  if (coverage.attentionsByRow == coverage.attentions) return;
  report.notes.push_back(
      fmt::format("Padding: {} of {} attentions still run on the padded batch: {}",
                  coverage.attentions - coverage.attentionsByRow, coverage.attentions,
                  attentionObstacle.empty() ? "they are not known to act on each row alone"
                                            : attentionObstacle));
}

/// Why the user rules out attention row by row, or empty.
std::string objectionToLoops(const PassContext& context) {
  if (absl::c_contains(context.options.skip, kAttentionByRow)) {
    return fmt::format("{} is skipped", kAttentionByRow);
  }
  for (const Op needed : {Op::Loop, Op::If}) {
    if (Builder(context.model.graph()).has(needed)) continue;
    return fmt::format("{} is to be avoided", nameOf(needed));
  }
  return {};
}

/// Returns the number of nodes that it packed.
size_t eliminate(PassContext& context, const Request& request, bool isFirst) {
  Node& embedding = *request.embedding;
  // An earlier embedding's Packing has left types that held only under its assumptions.
  inferTypes(context.model);
  if (const std::string problem = problemWithShapes(embedding, request.source); !problem.empty()) {
    decline(context, request, problem);
    return 0;
  }
  ModelCopy original(embedding);
  const std::string objection = objectionToLoops(context);
  const Packing packing(embedding, request.source, objection);
  const Coverage coverage = coverageOf(packing.plans);
  // The embedding of positions, say, has nothing left to pack after that of the tokens.
  if (packing.plans.empty() || (!isFirst && !coverage.multiplies)) return 0;

  const bool hasMask = !packing.source.mask.empty() || packing.source.confirmingMask;
  if (const Value* mask = hasMask ? nullptr : findLikelyMask(embedding)) {
    decline(
        context, request,
        fmt::format("input {} may be its mask, but has other dimensions; if it is, name it with "
                    "--padding-mask",
                    quote(mask->name)));
    return 0;
  }
  const SelfCheck check =
      checkPacking(original, request.source, objection, packing.flow.leak, context.options);
  if (!check.batches) {
    decline(context, request, check.reason);
    return 0;
  }
  context.report.intendedChanges.push_back(comparingRealTokens(packing, runnerOf(context.options)));
  reportPacking(context, request, coverage, packing.attentionObstacle);
  context.report.figures[kZeroedOutputs] += static_cast<double>(packing.outputs.size());
  context.report.notes.push_back("Padding: " + check.reason);
  if (!packing.flow.reads.empty()) {
    context.report.notes.push_back(
        fmt::format("Padding: a batch is computed in full if {} selects a padded position",
                    describe(*packing.flow.reads.front().node)));
  }
  packTokens(packing, *check.batches);
  return coverage.nodes;
}

bool hasPaddingMarker(const Model& model) { return !findPaddingMarkers(model).empty(); }

size_t eliminatePadding(PassContext& context) {
  inferTypes(context.model);
  context.report.intendedChanges.push_back(ignoringMarkers());
  const std::vector<Request> marked = readMarkers(context);
  std::vector<Request> requests = keepFeasible(context, marked);
  const size_t unmarked = unmark(context, requests, /*lowersEmbeddings=*/!marked.empty());
  size_t packed = 0;
  for (const Request& request : requests) {
    if (request.embedding == nullptr) {
      decline(context, request, "it was simplified away");
    } else if (!request.embedding->isErased()) {
      packed += eliminate(context, request, /*isFirst=*/packed == 0);
    }
  }
  if (packed > 0) eraseDeadCode(context.model);
  return unmarked + packed;
}

}  // namespace

Pass eliminatePass() {
  return {.name = "eliminate-padding",
          .summary = "Compute only on real tokens, where a padding marker asks for it",
          .stage = Stage::Restructure,
          .run = eliminatePadding,
          .isNeeded = hasPaddingMarker,
          .features = {{kAttentionByRow, "Run attention in a Loop, on each row's real tokens"}},
          // Axis flow does not see through packed tokens.
          .runsLate = true};
}

void warnOfUnusedOptions(const PaddingOptions& options, PassReport& report) {
  const bool used = std::ranges::any_of(report.passes, [](const PassRecord& pass) {
    return pass.name == markPass().name || (pass.name == eliminatePass().name && pass.changes > 0);
  });
  if (used || !describesPadding(options)) return;
  report.warnings.push_back(
      fmt::format("{} did nothing, as mark-padding or eliminate-padding did not run",
                  options.padId ? "--pad-id" : "--padding-mask"));
}

}  // namespace onnxopt::padding
