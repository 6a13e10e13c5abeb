#include "passes/verified_run.h"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>

#include "ir/clone.h"
#include "passes/registry.h"
#include "passes/verify/bisection.h"

namespace onnxopt {
namespace {

/// Well above what published models lose, and well below what a broken layer does.
double defaultErrorBound(Precision type) { return type == Precision::Float16 ? 0.02 : 0.15; }

VerifyOptions comparisonOf(const OptimizeOptions& options) {
  VerifyOptions comparison = options.comparison;
  comparison.threads = options.passes.threads;
  const PrecisionOptions& precision = options.passes.precision;
  const bool hasTolerance = comparison.rtol || comparison.atol;
  if (precision.type && !hasTolerance) {
    comparison.maxRelativeError = precision.maxError.value_or(defaultErrorBound(*precision.type));
  }
  return comparison;
}

/// The rules that fired, and the passes that changed something by other means. A rule that only
/// clears the way for the faulty one would do as well, so the likelier come first: the user's own,
/// and then the rare.
verification::Names suspectsIn(const PassReport& report) {
  std::vector<std::tuple<bool, size_t, std::string>> ranked;
  for (const PassRecord& record : report.passes) {
    const bool isOurs =
        std::ranges::find(allPasses(), record.name, &Pass::name)->stage != Stage::Surgery;
    size_t byRules = 0;
    for (const auto& [rule, count] : record.rules) {
      if (count > 0) ranked.emplace_back(isOurs, count, rule);
      byRules += count;
    }
    if (record.changes > byRules) ranked.emplace_back(true, SIZE_MAX, record.name);
  }
  std::ranges::sort(ranked);
  verification::Names names;
  for (const auto& [isOurs, count, name] : ranked) names.push_back(name);
  return names;
}

}  // namespace

Verdict verifyRun(const Model& original, const Model& start, Model& result,
                  const OptimizeOptions& options, const PassReport& passes,
                  const std::vector<std::shared_ptr<const IntendedChange>>& editChecks) {
  VerifyOptions comparison = comparisonOf(options);
  const auto compare = [&](Model& candidate, const PassReport& report) {
    auto changes = editChecks;
    changes.insert(changes.end(), report.intendedChanges.begin(), report.intendedChanges.end());
    return compareModels(*cloneModel(original), candidate, options.passes.sampleFiles, comparison,
                         changes);
  };
  Verdict verdict = compare(result, passes);
  if (verdict.fault == Fault::NoneFound) return verdict;
  if (comparison.maxRelativeError && verdict.fault == Fault::Always) {
    verdict.notes.emplace_back(
        "--max-error with --inputs, or --keep-precision, keeps the sensitive layers in float");
    return verdict;
  }

  comparison.locates = false;
  if (options.comparison.progress) {
    comparison.progress = [&](std::string_view step) {
      options.comparison.progress(fmt::format("finding the rule at fault: {}", step));
    };
  }
  verdict.skipPasses = verification::bisect(suspectsIn(passes), [&](const auto& skipped) {
    PassOptions fewer = options.passes;
    fewer.debug = false;
    fewer.progress = {};
    fewer.skip.insert(fewer.skip.end(), skipped.begin(), skipped.end());
    const auto model = cloneModel(start);
    try {
      const PassReport report = runPasses(*model, fewer);
      return compare(*model, report).passed;
    } catch (const Error&) {
      return false;  // A pass that was asked for by name needs one of these rules.
    }
  });
  return verdict;
}

}  // namespace onnxopt
