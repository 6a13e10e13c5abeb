#include "passes/verify/judge.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "ir/structure.h"

namespace onnxopt::verification {
namespace {

DType halfPrecisionOf(const Model& model) {
  for (const DType half : {DType::BFloat16, DType::Float16}) {
    const auto computesInHalf = [&](const Node& node) {
      return !node.is(Op::Cast) && std::ranges::any_of(node.operands(), [&](const Use& operand) {
        const Value* value = operand.value();
        return value != nullptr && value->isConstant() && value->dtype() == half;
      });
    };
    const auto bodyDoes = [&](const Function& each) { return anyNode(*each.body, computesInHalf); };
    if (anyNode(model.graph(), computesInHalf) || std::ranges::any_of(model.functions, bodyDoes)) {
      return half;
    }
  }
  return DType::Undefined;
}

}  // namespace

Judge::Judge(const VerifyOptions& options, const Model& reference)
    : options_(options), originalHalf_(halfPrecisionOf(reference)), half_(originalHalf_) {
  for (const auto* types : {&options.ports.inputTypes, &options.ports.outputTypes}) {
    for (const auto& [name, dtype] : *types) {
      const bool isHalf = isFloat(dtype) && bitWidth(dtype) == 16;
      if (isHalf && half_ != DType::BFloat16) half_ = dtype;
    }
  }
  if (options.maxRelativeError) kinds_ = measure::outputKindsOf(reference);
}

bool Judge::usesDefaults() const {
  return !options_.rtol && !options_.atol && !options_.maxRelativeError;
}

DType Judge::precisionOf(DType dtype) const {
  const bool isCoarser = toleranceFor(half_).relative > toleranceFor(dtype).relative;
  return isFloat(dtype) && isCoarser ? half_ : dtype;
}

Tolerance Judge::toleranceOf(const Tensor& expected) const {
  const Tolerance plain = toleranceFor(precisionOf(expected.dtype()));
  if (usesDefaults()) return scaledTo(expected, plain);
  return {options_.rtol.value_or(plain.relative), options_.atol.value_or(plain.absolute)};
}

Difference Judge::compare(const Tensor& expected, const Tensor& actual) const {
  if (sameContents(expected, actual)) return {};
  return compareTensors(expected, actual, toleranceOf(expected));
}

// The new model may be a few times as far from the original as that is from itself. Where that is
// very far, the output is chaotic, and a tolerance that wide would pass anything.
double Judge::allowanceFor(const std::string& name, const Outcome& outcome) const {
  constexpr double kMargin = 4;
  constexpr double kWidest = 10;
  if (!usesDefaults() || outcome.variants.empty()) return 0;
  const Tensor& expected = *outcome.expected.at(name);
  const double widest = kWidest * std::max(toleranceOf(expected).absolute,
                                           toleranceFor(precisionOf(expected.dtype())).absolute);
  double allowance = 0;
  for (const NamedTensors& variant : outcome.variants) {
    if (!variant.contains(name)) continue;
    const double distance = compare(expected, *variant.at(name)).largestError;
    if (distance <= widest) allowance = std::max(allowance, kMargin * distance);
  }
  return std::min(allowance, widest);
}

std::vector<Finding> Judge::findings(std::span<const Outcome> outcomes) const {
  std::vector<Finding> all;
  for (size_t i = 0; i < outcomes.size(); ++i) {
    const Outcome& outcome = outcomes[i];
    for (const auto& [name, expected] : outcome.expected) {
      const auto actual = outcome.actual.find(name);
      if (actual == outcome.actual.end()) {
        all.push_back({name, i, {HUGE_VAL, "only the original model gives it"}});
        continue;
      }
      Difference difference = compare(*expected, *actual->second);
      if (const double room = difference.mismatch.empty() ? 0 : allowanceFor(name, outcome);
          room > 0) {
        const Tolerance tolerance = toleranceOf(*expected);
        difference = compareTensors(*expected, *actual->second,
                                    {tolerance.relative, tolerance.absolute + room});
      }
      all.push_back({name, i, difference});
    }
    for (const auto& [name, actual] : outcome.actual) {
      if (outcome.expected.contains(name)) continue;
      all.push_back({name, i, {HUGE_VAL, "only the new model gives it"}});
    }
  }
  if (options_.maxRelativeError) judgeByRelativeError(outcomes, all);
  return all;
}

void Judge::judgeByRelativeError(std::span<const Outcome> outcomes,
                                 std::span<Finding> findings) const {
  const double bound = *options_.maxRelativeError;
  std::map<std::string, double> errors;
  for (const auto& [name, deviation] : deviationsOf(outcomes)) errors[name] = deviation.error();
  for (auto& [name, sample, difference] : findings) {
    const Outcome& outcome = outcomes[sample];
    if (!outcome.expected.contains(name) || !outcome.actual.contains(name)) continue;
    const double error = errors.at(name);
    if (error <= bound) {
      difference.mismatch.clear();
    } else if (std::isfinite(difference.largestError) || std::isfinite(error)) {
      // Otherwise the mismatch names another shape or a NaN, which says more.
      const bool isLabel = !isFloat(outcome.expected.at(name)->dtype());
      difference.mismatch =
          fmt::format("its {} is {:.3g}, above {:g}",
                      isLabel ? "share of other elements" : "relative error", error, bound);
    }
  }
}

std::vector<Finding> Judge::mismatches(std::span<const Outcome> outcomes) const {
  std::vector<Finding> found = findings(outcomes);
  std::erase_if(found, [](const Finding& each) { return each.difference.mismatch.empty(); });
  return found;
}

std::map<std::string, measure::Deviation> Judge::deviationsOf(
    std::span<const Outcome> outcomes) const {
  std::map<std::string, measure::Deviation> deviations;
  for (const Outcome& outcome : outcomes) {
    for (const auto& [name, expected] : outcome.expected) {
      const auto actual = outcome.actual.find(name);
      if (actual == outcome.actual.end()) continue;
      const auto known = kinds_.find(name);
      const measure::OutputKind kind =
          known != kinds_.end() ? known->second : measure::OutputKind{measure::isNamedLogits(name)};
      deviations.try_emplace(name, kind).first->second.add(*expected, *actual->second);
    }
  }
  return deviations;
}

}  // namespace onnxopt::verification
