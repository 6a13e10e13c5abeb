#include "passes/padding/self_check.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "ir/clone.h"
#include "ir/shape/inference.h"
#include "ir/structure.h"
#include "passes/framework/measuring.h"
#include "passes/padding/packer.h"
#include "passes/padding/padding_check.h"

namespace onnxopt::padding {
namespace {

constexpr std::string_view kComputedOutput = "onnxopt.computed_tokens";

/// Takes the trial model's extra output away, and remembers whether any position was left out. A
/// match on batches that were computed in full would show nothing.
class SkipDetector : public IntendedChange {
 public:
  void reconcile(const NamedTensors& /*feed*/, NamedTensors& /*expected*/, NamedTensors& actual,
                 std::vector<std::string>& /*notes*/) const override {
    const auto computed = actual.extract(std::string(kComputedOutput));
    if (computed) hasSkipped_ |= std::ranges::count(*computed.mapped()->toInts(), 0) > 0;
  }
  bool hasSkipped() const { return hasSkipped_; }

 private:
  mutable bool hasSkipped_ = false;
};

/// Makes outputs of the scores behind labels and probabilities, in which a leak may not show.
void exposeScores(Graph& graph) {
  constexpr auto kCoarsening = std::to_array<Op>(
      {Op::ArgMax, Op::ArgMin, Op::TopK, Op::Softmax, Op::Sigmoid, Op::Tanh, Op::Greater,
       Op::GreaterOrEqual, Op::Less, Op::LessOrEqual, Op::Round, Op::Sign, Op::Cast});
  constexpr int kMostSteps = 8;
  for (size_t i = 0, count = graph.outputCount(); i < count; ++i) {
    Value* scores = graph.output(i);
    for (int step = 0; step < kMostSteps && scores->producer() != nullptr; ++step) {
      const Op op = scores->producer()->op();
      if (!isReshaping(op) && std::ranges::count(kCoarsening, op) == 0) break;
      scores = scores->producer()->input(0);
    }
    if (scores == graph.output(i) || !isFloat(scores->dtype())) continue;
    graph.addOutput(scores, {graph.outputInfo(i).name + " (scores)", {.type = {scores->dtype()}}});
  }
}

struct Evidence {
  enum class Kind : uint8_t { Same, Different, None };
  Kind kind;
  /// The difference, or why there is no evidence.
  std::string detail = {};
};

Evidence packAndCompare(const ModelCopy& original, const PaddingSource& source,
                        const std::string& loopObjection, PackedBatches batches,
                        const PassOptions& options) {
  using enum PaddingPattern;
  if (!options.measure.enabled) return {Evidence::Kind::None, "--verify=false was given"};
  const VerifyOptions how = verifyOptionsOf(options, {.asDeployed = false, .locates = false});
  const ModelCopy trial(original.embedding());
  inferTypes(trial.model());
  std::shared_ptr<const IntendedChange> usual;
  std::shared_ptr<const IntendedChange> further;
  {
    const Packing packing(trial.embedding(), source, loopObjection);
    if (packing.plans.empty()) return {Evidence::Kind::None, "a copy of it cannot be packed"};
    usual = comparingRealTokens(packing, how.runner);
    if (!packing.flow.leak.empty())
      further = comparingRealTokens(packing, how.runner, {Holes, Right});
    trial.model().graph().addOutput(packTokens(packing, batches).computed,
                                    {std::string(kComputedOutput), {.type = {DType::Bool}}});
  }
  eraseDeadCode(trial.model());

  const auto detector = std::make_shared<SkipDetector>();
  const auto compare = [&](const std::shared_ptr<const IntendedChange>& change,
                           std::span<const std::filesystem::path> files) {
    return compareModels(*cloneModel(original.model()), trial.model(), files, how,
                         {detector, change});
  };
  Verdict verdict = compare(usual, {});
  if (verdict.passed && further != nullptr) verdict = compare(further, {});
  if (verdict.failureMode != FailureMode::NoneFound)
    return {Evidence::Kind::Different, verdict.failure};
  const bool isConclusive = verdict.passed && detector->hasSkipped();
  if (!options.sampleFiles.empty()) {
    const Verdict given = compare(usual, options.sampleFiles);
    if (given.failureMode != FailureMode::NoneFound)
      return {Evidence::Kind::Different, given.failure};
  }
  if (isConclusive) return {Evidence::Kind::Same};
  return {Evidence::Kind::None,
          verdict.passed ? "no generated sample had padding to leave out" : verdict.failure};
}

}  // namespace

SelfCheck checkPacking(ModelCopy& original, const PaddingSource& source,
                       const std::string& loopObjection, const std::string& leak,
                       const PassOptions& options) {
  if (!leak.empty()) {
    inferTypes(original.model());
    exposeScores(original.model().graph());
  }
  const auto tryPacking = [&](PackedBatches batches) {
    return packAndCompare(original, source, loopObjection, batches, options);
  };
  const Evidence first = tryPacking(PackedBatches::AnyPadding);
  if (first.kind == Evidence::Kind::Same) {
    return {PackedBatches::AnyPadding, "the results match the original's on padded samples"};
  }
  if (first.kind == Evidence::Kind::None) {
    if (leak.empty()) {
      return {PackedBatches::AnyPadding,
              fmt::format("the graph masks its padding, which no run confirmed: {}", first.detail)};
    }
    return {std::nullopt,
            fmt::format("no mask is shown to keep padding out of {}, and no run can tell: {}", leak,
                        first.detail)};
  }
  // A causal model without a mask, say, ignores only the padding that comes last.
  if (tryPacking(PackedBatches::RightPadded).kind == Evidence::Kind::Same) {
    return {PackedBatches::RightPadded,
            "the results match the original's only for padding on the right, so other batches are "
            "computed in full"};
  }
  return {std::nullopt,
          fmt::format("leaving it out changes the results{}: {}",
                      leak.empty() ? "" : fmt::format(", as it reaches {}", leak), first.detail)};
}

}  // namespace onnxopt::padding
