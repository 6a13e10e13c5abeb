#include <absl/algorithm/container.h>
#include <fmt/format.h>

#include <algorithm>

#include "ir/shape/inference.h"
#include "ir/support/error.h"
#include "passes/framework/measuring.h"
#include "passes/measure/sample_set.h"
#include "passes/padding/embedding.h"
#include "passes/padding/padding.h"
#include "passes/padding/padding_check.h"
#include "passes/padding/real_tokens.h"
#include "passes/padding/token_index.h"

namespace onnxopt::padding {
namespace {

constexpr std::string_view kMarkPass = "mark-padding";

bool isMarked(const Node& embedding) {
  return std::ranges::any_of(findPaddingMarkers(embedding.model()), [&](const Node* marker) {
    return embeddingMarkedBy(*marker) == &embedding;
  });
}

/// The share of real tokens among the ids of all samples.
double measureDensity(const Node& embedding, const PaddingSource& source,
                      const PassOptions& options) {
  const PaddingProbe probe(embedding, source, runnerOf(options));
  int64_t real = 0;
  int64_t total = 0;
  const measure::SampleSet samples(options.sampleFiles, embedding.model(),
                                   measure::SampleSet::Inputs::Some);
  for (size_t i = 0; i < samples.size(); ++i) {
    try {
      const Ints flags = *probe.run(samples.feed(i))->toInts();
      real += std::ssize(flags) - std::ranges::count(flags, 0);
      total += std::ssize(flags);
    } catch (const Error& error) {
      throw Error(fmt::format("cannot measure the padding of {}: {}", samples.description(i),
                              error.what()));
    }
  }
  if (total == 0) throw UsageError("the samples hold no ids, so their density cannot be measured");
  return static_cast<double>(real) / static_cast<double>(total);
}

/// Decides whether to mark, and says why.
bool isWorthMarking(const Node& embedding, const PaddingSource& source, PassContext& context) {
  const double limit = context.options.padding.density;
  const std::string subject = describeEmbedding(embedding);
  if (context.options.sampleFiles.empty()) {
    context.report.notes.push_back(fmt::format("Padding: marked {} without measuring", subject));
    return true;
  }
  const double density = measureDensity(embedding, source, context.options);
  context.report.figures["padding_density"] = density;
  context.report.notes.push_back(fmt::format(
      "Padding: the density at {} is {:.1f}%, {}below {:g}%, so it is {}marked", subject,
      100 * density, density < limit ? "" : "not ", 100 * limit, density < limit ? "" : "not "));
  return density < limit;
}

size_t markPadding(PassContext& context) {
  const PaddingOptions& options = context.options.padding;
  // Unless the pass was named, the options may only complete a marker, or be meant for other
  // models of a batch.
  const bool isNamed = absl::c_contains(context.options.passes, kMarkPass);
  if (!isNamed && !findPaddingMarkers(context.model).empty()) return 0;
  inferTypes(context.model);
  Node* found = findTokenEmbedding(context.model, options.embedding);
  if (found == nullptr) {
    std::string problem = fmt::format("{} {}", kMarkPass, kNoEmbedding);
    if (isNamed) throw UsageError(problem);
    context.report.warnings.push_back(std::move(problem));
    return 0;
  }
  Node& embedding = *found;
  context.report.intendedChanges.push_back(ignoringMarkers());
  const bool isPacked = arePacked(embedding.input(kIdsOperand));
  if (isPacked || isMarked(embedding)) {
    context.report.notes.push_back(fmt::format(
        "Padding: {} is {} already", describeEmbedding(embedding), isPacked ? "packed" : "marked"));
    return 0;
  }
  const PaddingSource source = resolveSource(embedding, {}, options, context.report);
  if (!source.isKnown()) {
    throw UsageError(
        "mark-padding does not guess what padding is; give --pad-id or --padding-mask");
  }
  if (!isWorthMarking(embedding, source, context)) return 0;
  insertPaddingMarker(embedding, kIdsOperand, source);
  return 1;
}

bool isImplied(const PassOptions& options) {
  const std::string_view eliminate = eliminatePass().name;
  return describesPadding(options.padding) && !absl::c_contains(options.skip, eliminate) &&
         (absl::c_contains(options.passes, "default") ||
          absl::c_contains(options.passes, eliminate));
}

}  // namespace

Pass markPass() {
  return {.name = kMarkPass,
          .summary = "Insert a padding marker if the samples are sparse enough",
          .stage = Stage::Surgery,
          .trigger = Trigger::Name,
          .isRequested = isImplied,
          .run = markPadding,
          .readsSamples = true};
}

}  // namespace onnxopt::padding
