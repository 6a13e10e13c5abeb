#include <absl/container/flat_hash_set.h>
#include <fmt/format.h>

#include <algorithm>

#include "ir/ops/flops.h"
#include "ir/ops/operands.h"
#include "ir/shape/inference.h"
#include "ir/structure.h"
#include "ir/support/error.h"
#include "passes/padding/embedding.h"
#include "passes/padding/matching_inputs.h"
#include "passes/padding/packer.h"
#include "passes/padding/padding.h"
#include "passes/padding/padding_check.h"
#include "passes/padding/real_tokens.h"

namespace onnxopt::padding {
namespace {

/// CumSum came with it.
constexpr int64_t kOldestOpset = 11;
/// Each takes a few walks over the graph.
constexpr size_t kMostEmbeddings = 8;

/// A marked embedding.
struct Request {
  Node* embedding;
  PaddingSource source;
  /// For messages, as the node may not survive.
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
    if (marker->output(0) != nullptr && !marker->output(0)->isUnused()) {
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
  if (quantizesDynamically(model.graph())) {
    return "dynamic quantization takes its scales from padding too, so results would change; "
           "eliminate padding first, then quantize";
  }
  return {};
}

/// Completes the requests from the options, and keeps those that may be met.
std::vector<Request> admit(PassContext& context, std::vector<Request> requests) {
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
    request->embedding = graph.output(graph.outputCount() - 1)->producerIf(op::Gather);
    graph.eraseOutput(graph.outputCount() - 1);
  }
  return changes;
}

/// Why the shapes that show without the marker rule `request` out, or empty.
std::string problemWithShapes(const Request& request) {
  const Node& embedding = *request.embedding;
  const Value* table = embedding.input(0);
  const Value* ids = embedding.input(kIdsOperand);
  if ((ids->rank() != 1 && ids->rank() != 2) || dimensionOf(ids, -1) == 1) {
    return "its ids are not known to be [batch, sequence] or [sequence]";
  }
  const bool isTable = table->rank() == 2 && axisOf(embedding) == 0 &&
                       areFixed(std::span(*table->shape()).last(1)) && isNumeric(table->dtype());
  if (!isTable) return "its table is not known to hold numbers in rows of a fixed width";
  return request.source.mask.empty() ? "" : problemWithMask(embedding, request.source.mask);
}

void reportPacking(PassContext& context, const Request& request, std::span<const PackedNode> plan) {
  double packed = 0;
  for (const PackedNode& each : plan) packed += estimateFlops(*each.node);
  const double share = packed / std::max(estimateFlops(context.model.graph()), 1.0);
  context.report.figures["packed_flops_share"] += share;
  context.report.notes.push_back(
      fmt::format("Padding: {} nodes after {} now run on real tokens only, {:.0f}% of the FLOPs",
                  plan.size(), request.subject, 100 * share));
}

/// Returns the number of nodes that it packed.
size_t eliminate(PassContext& context, const Request& request, bool isFirst) {
  Node& embedding = *request.embedding;
  if (const std::string problem = problemWithShapes(request); !problem.empty()) {
    decline(context, request, problem);
    return 0;
  }
  // The stand-in needs a position. Knowing that, no computed Reshape target can be a copying 0.
  const Value& ids = *embedding.input(kIdsOperand);
  for (const Dim dim : *ids.shape()) context.model.dims().assumeNonZero(dim);
  const MatchingInputs matching(context.model, ids);
  const TokenLayouts layouts(embedding);
  const std::vector<PackedNode> plan = planPacking(embedding, layouts);
  const auto multiplies = [](const PackedNode& packed) { return isProduct(packed.node->op()); };
  // As for the embedding of positions, once that of the tokens has taken all the work.
  if (plan.empty() || (!isFirst && std::ranges::none_of(plan, multiplies))) return 0;

  const std::vector<TokenOutput> outputs = findTokenOutputs(embedding.graph(), layouts);
  context.report.intendedChanges.push_back(
      comparingRealTokens(embedding, request.source, outputs, context.options));
  reportPacking(context, request, plan);
  packTokens(plan, outputs, layouts, request.source);
  return plan.size();
}

bool hasPaddingMarker(const Model& model) { return !findPaddingMarkers(model).empty(); }

size_t eliminatePadding(PassContext& context) {
  inferTypes(context.model);
  context.report.intendedChanges.push_back(ignoringMarkers());
  const std::vector<Request> marked = readMarkers(context);
  std::vector<Request> requests = admit(context, marked);
  const size_t unmarked = unmark(context, requests, /*lowersEmbeddings=*/!marked.empty());
  size_t packed = 0;
  for (const Request& request : requests) {
    if (request.embedding == nullptr) {
      decline(context, request, "it was simplified away");
    } else if (!request.embedding->isErased()) {
      packed += eliminate(context, request, /*isFirst=*/packed == 0);
    }
  }
  return unmarked + packed;
}

}  // namespace

Pass eliminatePass() {
  return {.name = "eliminate-padding",
          .summary = "Compute only on real tokens, where a padding marker asks for it",
          .stage = Stage::Restructure,
          .run = eliminatePadding,
          .isNeeded = hasPaddingMarker};
}

void warnOfUnusedOptions(const PaddingOptions& options, PassReport& report) {
  const bool used = std::ranges::any_of(report.passes, [](const PassRecord& pass) {
    return pass.name == markPass().name || (pass.name == eliminatePass().name && pass.changes > 0);
  });
  if (used || (!options.padId && options.mask.empty())) return;
  report.warnings.push_back(fmt::format(
      "{} did nothing, as no pass met a padding marker; try --passes=mark-padding,default",
      options.padId ? "--pad-id" : "--padding-mask"));
}

}  // namespace onnxopt::padding
