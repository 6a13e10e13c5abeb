#include "tests/random/trial.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "ir/clone.h"
#include "ir/dump.h"
#include "ir/invariants.h"
#include "ir/io/load.h"
#include "ir/io/save.h"
#include "ir/ops/operands.h"
#include "ir/shape/inference.h"
#include "ir/structure.h"
#include "ir/support/error.h"
#include "passes/consumers/quantized_groups.h"
#include "passes/framework/match.h"
#include "passes/measure/comparison.h"
#include "passes/pipeline/registry.h"
#include "passes/pipeline/transform.h"
#include "passes/precision/stamp.h"
#include "passes/runtime/isolated_session.h"
#include "passes/runtime/refusal.h"
#include "tests/random/annotations.h"
#include "tests/random/edits.h"
#include "tests/random/malformed_subgraphs.h"
#include "tests/random/random.h"
#include "tests/random/requests.h"
#include "tests/random/runs.h"
#include "tests/random/runtime_quirks.h"

namespace onnxopt::testing {
namespace {

bool hasEmptyInput(const Run& run) {
  return std::ranges::any_of(run.feed,
                             [](const auto& input) { return input.second->elementCount() == 0; });
}

bool hasNonFinite(const NamedTensors& tensors) {
  return std::ranges::any_of(tensors, [](const auto& named) {
    return !std::ranges::all_of(named.second->toDoubles().value_or(std::vector<double>()),
                                [](double x) { return std::isfinite(x); });
  });
}

bool hasNonFiniteInput(const Run& run) { return hasNonFinite(run.feed); }

/// Takes the data of some float constants away for the time of the passes.
class WithheldWeights {
 public:
  void hideSome(Model& model, Random& random) {
    for (Value* constant : model.constants()) {
      const TensorPtr& tensor = constant->constant();
      if (!isFloat(constant->dtype()) || random.oneIn(2)) continue;
      auto reference = std::make_shared<ExternalReference>(
          ExternalReference{.location = "absent", .offset = hidden_.size()});
      hidden_.push_back(tensor);
      swap(model, *constant,
           std::make_shared<const Tensor>(tensor->dtype(), tensor->dims(), Tensor::Missing(),
                                          reference));
    }
  }

  void restore(Model& model) const {
    for (Value* constant : model.constants()) {
      const TensorPtr& tensor = constant->constant();
      if (tensor == nullptr || !tensor->isMissing()) continue;
      swap(model, *constant, hidden_.at(tensor->reference()->offset)->reshaped(tensor->dims()));
    }
  }

 private:
  static void swap(Model& model, Value& constant, TensorPtr tensor) {
    constant.replaceAllUsesWith(model.addConstant(std::move(tensor), constant.name));
    model.eraseConstant(constant);
  }

  std::vector<TensorPtr> hidden_;
};

/// Rounding errors follow the largest number in a tensor and the narrowest float in the model.
Tolerance toleranceOf(const Tensor& expected, bool isCoarse) {
  double largest = 1;
  for (const double value : expected.toDoubles().value_or(std::vector<double>())) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  const double relative = isCoarse ? 2e-2 : 1e-3;
  return {.relative = relative, .absolute = relative * largest / (isCoarse ? 1 : 10)};
}

void compareResults(auto& session, const std::vector<Run>& runs, bool isCoarse) {
  for (const Run& run : runs) {
    const NamedTensors outputs = session.run(run.feed);
    for (const auto& [name, expected] : run.outputs) {
      // The other dimensions of an output without elements are left to the runtime.
      if (expected->elementCount() == 0 && outputs.at(name)->elementCount() == 0 &&
          expected->rank() == outputs.at(name)->rank()) {
        continue;
      }
      const std::string mismatch =
          compareTensors(*expected, *outputs.at(name), toleranceOf(*expected, isCoarse)).mismatch;
      if (!mismatch.empty())
        throw Error(fmt::format("{} on run {}: {}", name, &run - runs.data(), mismatch));
    }
  }
}

/// With the runtime's optimizations on. Returns what is wrong, or nothing.
std::string faultAsDeployed(Model& model, std::vector<Run> runs, bool isCoarse, bool isolated) {
  constexpr double kTimeoutSeconds = 20;
  // Its rewrites of Reshape and Expand take no account of empty tensors.
  std::erase_if(runs, hasEmptyInput);
  // They also reorder comparisons and factors, which changes what becomes of NaN and infinity.
  std::erase_if(runs,
                [](const Run& run) { return hasNonFinite(run.feed) || hasNonFinite(run.outputs); });
  if (anyNode(model.graph(), isChangedByDeployment)) return "";
  // The runtime multiplies by a dequantized weight in 8 bits, on purpose.
  isCoarse |= anyNode(model.graph(), isDequantizeLinear);
  try {
    if (isolated) {
      IsolatedSession session(
          model,
          {.asDeployed = true, .timeoutSeconds = kTimeoutSeconds, .session = {.threads = 1}});
      compareResults(session, runs, isCoarse);
    } else {
      compareResults(*load(model, RuntimeSession::Purpose::Deployment), runs, isCoarse);
    }
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

bool hasChanges(const PassReport& report) {
  return std::ranges::any_of(report.passes,
                             [](const PassRecord& pass) { return pass.changes > 0; });
}

/// Whether `node` is a Concat or a Reshape that does nothing, as work-around-faults adds them.
bool keepsApart(const Node& node) {
  if (!node.is(Op::Reshape)) return isBarrier(node);
  const std::optional<Ints> target = intsOf(node.input(1));
  return target && !target->empty() && *target == Ints(target->size(), 0);
}

/// Whether one of the two rules fired that are off by default for that reason.
bool mayTurnNaNIntoInfinity(const PassReport& report) {
  return std::ranges::any_of(report.passes, [](const PassRecord& pass) {
    return pass.rules.contains("fuse-resize-into-conv") ||
           pass.rules.contains("factor-residual-gate");
  });
}

/// What --precision lets through is valid, runs, has the same types, and is final.
void checkReducedPrecision(const std::string& original, const std::vector<Run>& runs,
                           Precision type) {
  std::unique_ptr<Model> model = parseModel(original);
  const OptimizeOptions options{
      .passes = {.threads = 1, .precision = {.type = type}, .checksNewNodes = true}};
  Report report;
  std::optional<Verdict> verdict;
  try {
    verdict = transform(model, options, report)->check(*model, report.passes);
  } catch (const UsageError&) {
    return;  // Its opset is too old.
  }
  if (!verdict || !verdict->passed || !precision::stampOf(*model)) return;
  checkInvariants(*model);
  const std::string bytes = serializeModel(*model);
  checkWithOnnx(bytes);
  const auto session = load(*model, RuntimeSession::Purpose::Inference);
  for (const Run& run : runs) {
    if (hasNonFiniteInput(run)) continue;
    for (const auto& [name, tensor] : session->run(run.feed)) {
      if (run.outputs.contains(name) && tensor->dtype() != run.outputs.at(name)->dtype())
        throw Error(fmt::format("--precision changed the type of {}", name));
    }
  }
  if (!anyNode(model->graph(), keepsApart) &&
      hasChanges(runPasses(*parseModel(bytes), {.threads = 1})))
    throw Error("a second run finds more to do after --precision");
}

/// Makes edit number `index` of those that remove something. Returns false when there are no more.
bool removeSomething(Model& model, size_t index) {
  Graph& graph = model.graph();
  inferTypes(model);
  std::vector<std::function<void()>> edits;
  for (size_t i = 0; i < graph.outputCount() && graph.outputCount() > 1; ++i) {
    edits.emplace_back([&graph, i] { graph.eraseOutput(i); });
  }
  forEachNode(graph, [&](const Node& node) {
    Value* output = node.output();
    if (output == nullptr) return;
    if (&node.graph() == &graph && !output->isGraphOutput()) {
      edits.emplace_back([&, output] {
        while (graph.outputCount() > 0) graph.eraseOutput(0);
        addDeclaredOutput(graph, output);
      });
    }
    for (Value* input : node.inputs()) {
      if (input != nullptr)
        edits.emplace_back([output, input] { output->replaceAllUsesWith(input); });
    }
  });
  if (index >= edits.size()) return false;
  edits[index]();
  eraseDeadCode(model);
  return true;
}

}  // namespace

std::string serializeBare(Model& model) {
  separateOutputs(model.graph());
  forEachNode(model.graph(), [](const Node& node) {
    for (Value* output : node.outputs()) {
      if (output != nullptr) output->type = {};
    }
  });
  return serializeModel(model);
}

std::optional<TrialResult> runTrial(const std::string& model, uint64_t seed, bool isolated,
                                    const std::function<void()>& accepted) {
  std::vector<Run> runs = runOriginal(model, seed);
  if (runs.empty()) return std::nullopt;
  accepted();
  Random random(seed);
  TrialResult outcome;
  std::unique_ptr<Model> result = parseModel(model);
  bool isLoading = false;
  bool mayBeRefused = false;
  try {
    // Random numbers depend on the runs that came before.
    const bool mayDropRuns = !anyNode(result->graph(), std::not_fn(isDeterministic));
    if (random.oneIn(8) && mayDropRuns) {
      runs = {random.among(runs)};
      fixShapes(*result, runs[0].feed);
    }
    const std::vector<Run> originalRuns = runs;
    if (random.oneIn(6) && mayDropRuns) freeSomeAxis(result, runs, random);
    const bool pins = random.oneIn(12);
    if (pins) pinSomeNodes(*result, random);
    if (random.oneIn(6) && mayDropRuns) convertToSomeOpset(result, random);
    inferTypes(*result);
    const bool isCoarse = dump(*result).find("float16") != std::string::npos;
    PassOptions options = chooseOptions(*result, random);
    if (random.oneIn(6) && mayDropRuns) sliceSomeOutput(*result, options, runs, random);
    if (random.oneIn(4)) mayBeRefused = avoidSomeOperators(*result, options, random);
    // A closed gate gives 0, where the original multiplied a NaN by it.
    if (options.passes.back() == "early-exit") std::erase_if(runs, hasNonFiniteInput);
    const bool hides = random.oneIn(6);
    WithheldWeights withheld;
    if (hides) withheld.hideSome(*result, random);
    outcome.report = runPasses(*result, options);
    // The passes that are named warn where they find nothing to do.
    if (!outcome.report.warnings.empty() && options.passes.size() == 1)
      throw Error(outcome.report.warnings.front());
    if (mayTurnNaNIntoInfinity(outcome.report)) std::erase_if(runs, hasNonFiniteInput);
    withheld.restore(*result);
    checkInvariants(*result);
    const std::string bytes = serializeModel(*result);
    isLoading = true;
    checkWithOnnx(bytes);
    const auto session = load(*result, RuntimeSession::Purpose::Inference);
    isLoading = false;
    compareResults(*session, runs, isCoarse);
    if (const std::string fault = faultAsDeployed(*result, runs, isCoarse, isolated);
        !fault.empty() &&
        faultAsDeployed(*parseModel(model), originalRuns, isCoarse, /*isolated=*/true).empty()) {
      throw Error("as deployed: " + fault);
    }
    // Rules may see through a group that a barrier has split.
    const bool isSettled = !anyNode(result->graph(), keepsApart);
    options.outputSlices.clear();
    if (!hides && !pins && options.skip.empty() && isSettled && !marksPadding(options) &&
        hasChanges(runPasses(*parseModel(bytes), options)))
      throw Error("a second run finds more to do");
    if (!marksPadding(options) && !hides && !pins && mayDropRuns && random.oneIn(8))
      checkReducedPrecision(model, originalRuns,
                            random.oneIn(4) ? Precision::Int8 : Precision::Float16);
  } catch (const std::exception& error) {
    const std::string_view message = error.what();
    // A mutation may have taken the embedding that was to be marked.
    if (message.starts_with("mark-padding found no embedding")) return std::nullopt;
    if (mayBeRefused && message.starts_with("cannot avoid")) return std::nullopt;
    std::vector<NamedTensors> feeds;
    std::ranges::transform(runs, std::back_inserter(feeds), &Run::feed);
    if (isLoading && (hasFalseDeclaration(model) || hasMalformedSubgraph(model, feeds)))
      return std::nullopt;
    outcome.fault = error.what() + ("\n" + dump(*result));
  }
  return outcome;
}

std::string shrink(std::string model, uint64_t seed) {
  for (size_t edit = 0;; ++edit) {
    const std::unique_ptr<Model> smaller = parseModel(model);
    if (!removeSomething(*smaller, edit)) return model;
    std::string bytes = serializeBare(*smaller);
    if (bytes.size() >= model.size()) continue;
    if (const auto outcome = runTrial(bytes, seed); outcome && !outcome->fault.empty()) {
      model = std::move(bytes);
      edit = static_cast<size_t>(-1);
    }
  }
}

}  // namespace onnxopt::testing
