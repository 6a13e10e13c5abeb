#include "passes/verify/divergence.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "ir/structure.h"
#include "passes/verify/instruments.h"
#include "passes/verify/shared_values.h"

namespace onnxopt::verification {
namespace {

using Side = SharedValues::Side;

/// How a shared value compares.
enum class Agreement : uint8_t { Exact, Rounding, Slight, Plain };

/// The shared values behind a mismatch. A rewrite may leave an old name on a scaled or transposed
/// value, so a difference counts only if it reaches the mismatch through values that all differ.
struct Trail {
  /// The positions of the values on the trail, in order.
  std::vector<size_t> differing;
  /// The values at which the trail ends, and that differ by rounding.
  std::vector<size_t> rounded;
};

class Tracer {
 public:
  Tracer(const ModelPair& models, const NamedTensors& feed)
      : models_(models), feed_(feed), shared_(models, feed) {}

  Divergence trace(std::span<const std::string> outputs, bool isChaotic) {
    constexpr int kMostRounds = 12;
    const SharedValues::Tensors expected = shared_.sketch(Side::Original);
    std::vector<const Value*> wrong = outputsNamed(outputs);
    for (int round = 0;; ++round) {
      compareSketches(expected, shared_.sketch(Side::New, cuts_));
      const Trail trail = trailOf(wrong);
      if (trail.differing.empty() && !isChaotic) return {};
      const auto first = firstOf(trail);
      // A value that differs though all that it reads is the original's is a fault.
      const bool mayBeRounding =
          !(first ? trailOf({&shared_.value(Side::New, *first)}) : trail).rounded.empty();
      if (!isChaotic || !mayBeRounding || round == kMostRounds) {
        return {.first = first ? std::optional(describe(*first)) : std::nullopt};
      }
      wrong = mismatchesAfterCutting(trail.rounded);
      if (wrong.empty()) return {.isRounding = true};
    }
  }

 private:
  /// The outputs called `names`, or all outputs if one of the names is not an output's.
  std::vector<const Value*> outputsNamed(std::span<const std::string> names) const {
    const Graph& graph = models_.candidate.graph();
    const absl::flat_hash_set<std::string> wanted(names.begin(), names.end());
    std::vector<const Value*> named;
    std::vector<const Value*> all;
    for (size_t i = 0; i < graph.outputCount(); ++i) {
      all.push_back(graph.output(i));
      if (wanted.contains(models_.options.ports.originalNameOf(graph.outputInfo(i).name)))
        named.push_back(graph.output(i));
    }
    return named.size() >= wanted.size() ? named : all;
  }

  // Rounding errors build up gradually, so what is far beyond all earlier ones is not among them.
  void compareSketches(const SharedValues::Tensors& expected, const SharedValues::Tensors& actual) {
    constexpr double kFirstSteps = 16;
    constexpr double kMostSteps = 256;
    constexpr double kGrowth = 8;
    agreements_.clear();
    double stepsSoFar = 0;
    for (const auto& [position, sketch] : actual) {
      if (!expected.contains(position)) continue;
      const auto distance = distanceBetween(*expected.at(position), *sketch);
      // A pass that changes results on purpose may compute fewer rows under the old name.
      if (!distance || (!distance->haveEqualSize && !models_.changes.empty())) continue;
      const DType precision = models_.judge.precisionOf(distance->dtype);
      const double tolerance = toleranceFor(precision).relative;
      Agreement agreement = distance->error > tolerance / 4 ? Agreement::Plain : Agreement::Slight;
      if (distance->error == 0) agreement = Agreement::Exact;
      if (agreement == Agreement::Slight) {
        const double steps = distance->error / epsilonOf(precision);
        if (steps <= std::min(kFirstSteps + (kGrowth * stepsSoFar), kMostSteps)) {
          agreement = Agreement::Rounding;
          stepsSoFar = std::max(stepsSoFar, steps);
        }
      }
      agreements_[&shared_.value(Side::New, position)] = {position, agreement};
    }
  }

  Trail trailOf(std::vector<const Value*> pending) const {
    Trail trail;
    absl::flat_hash_set<const Value*> seen(pending.begin(), pending.end());
    const absl::flat_hash_set<const Value*> starts = seen;
    while (!pending.empty()) {
      const Value* value = pending.back();
      pending.pop_back();
      if (const auto entry = agreements_.find(value); entry != agreements_.end()) {
        const auto [position, agreement] = entry->second;
        if (!starts.contains(value)) {
          if (cuts_.contains(position) || agreement == Agreement::Exact) continue;
          if (agreement == Agreement::Rounding) {
            trail.rounded.push_back(position);
            continue;
          }
        }
        trail.differing.push_back(position);
      }
      if (value->producer() == nullptr) continue;
      std::vector<Value*> read = capturesOf(*value->producer());
      for (Value* input : value->producer()->inputs()) read.push_back(input);
      for (const Value* input : read) {
        if (input != nullptr && seen.insert(input).second) pending.push_back(input);
      }
    }
    std::ranges::sort(trail.differing);
    return trail;
  }

  /// The first plain difference, or else the first.
  std::optional<size_t> firstOf(const Trail& trail) const {
    if (trail.differing.empty()) return std::nullopt;
    const auto plain = std::ranges::find_if(trail.differing, [&](size_t position) {
      return agreements_.at(&shared_.value(Side::New, position)).second == Agreement::Plain;
    });
    return plain != trail.differing.end() ? *plain : trail.differing.front();
  }

  /// The outputs and cut values that still differ once `positions` are cut too.
  std::vector<const Value*> mismatchesAfterCutting(std::vector<size_t> positions) {
    SharedValues::Observation original = shared_.observe(Side::Original, positions);
    cuts_.merge(original.values);
    positions.clear();
    for (const auto& [position, tensor] : cuts_) positions.push_back(position);
    const SharedValues::Observation seen = shared_.observe(Side::New, positions, cuts_);
    const Outcome outcome = models_.reconciled(feed_, original.outputs, seen.outputs);
    std::vector<std::string> names;
    for (const Finding& finding : models_.judge.mismatches({&outcome, 1})) {
      names.push_back(finding.tensor);
    }
    std::vector<const Value*> wrong = outputsNamed(names);
    for (const auto& [position, tensor] : cuts_) {
      if (models_.judge.compare(*tensor, *seen.values.at(position)).mismatch.empty()) continue;
      wrong.push_back(&shared_.value(Side::New, position));
    }
    return wrong;
  }

  FirstDifference describe(size_t position) const {
    const TensorPtr expected = shared_.observe(Side::Original, {&position, 1}).values.at(position);
    const TensorPtr actual = shared_.observe(Side::New, {&position, 1}, cuts_).values.at(position);
    const Node& node = *shared_.value(Side::New, position).producer();
    return {printable(shared_.name(position)), printable(node.name), printable(node.opName().type),
            compareTensors(*expected, *actual, {}).largestError};
  }

  const ModelPair& models_;
  const NamedTensors& feed_;
  SharedValues shared_;
  /// The original's values that the new model reads in place of its own.
  SharedValues::Tensors cuts_;
  /// For the new model's values, with their positions.
  absl::flat_hash_map<const Value*, std::pair<size_t, Agreement>> agreements_;
};

}  // namespace

Divergence traceDivergence(const ModelPair& models, const NamedTensors& feed,
                           std::span<const std::string> outputs, bool isChaotic) {
  return Tracer(models, feed).trace(outputs, isChaotic);
}

}  // namespace onnxopt::verification
