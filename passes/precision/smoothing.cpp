#include "passes/precision/smoothing.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "ir/support/disjoint_sets.h"
#include "passes/padding/marker.h"

// With a_k and w_k the mean squares of feature k and of its weights, the squared error of rounding
// either factor of a product is about proportional to sum(a_k / s_k^2) * sum(w_k * s_k^2). That is
// least for s_k = (a_k / w_k)^(1/4).

namespace onnxopt::precision {
namespace {

using Squares = std::vector<double>;
/// A weight, and whether products read its transpose.
using Multiplier = std::pair<TensorPtr, bool>;

template <typename Visit>
void forEachRowOf(const Tensor& matrix, Visit visit) {
  const int64_t width = matrix.dims()[1];
  std::vector<float> floats;
  const int64_t chunkSize = width * std::max<int64_t>(kElementsPerChunk / width, 1);
  forEachChunk(matrix.elementCount(), chunkSize, 1, [&](Chunk chunk) {
    floats.resize(chunk.count);
    readFloats(matrix, chunk.first, floats);
    for (int64_t i = 0; i < chunk.count; i += width)
      visit((chunk.first + i) / width, std::span(floats).subspan(i, width));
  });
}

/// Adds `part` to `total`, scaled to a mean of 1. Returns false if it has no such scale.
bool addNormalized(const Squares& part, Squares& total) {
  const double mean = std::reduce(part.begin(), part.end()) / static_cast<double>(part.size());
  if (!std::isnormal(mean)) return false;
  for (size_t k = 0; k < part.size(); ++k) total[k] += part[k] / mean;
  return true;
}

Squares squaresOfWeight(const Multiplier& weight, size_t features) {
  Squares squares(features);
  forEachRowOf(*weight.first, [&](int64_t index, std::span<const float> row) {
    for (size_t j = 0; j < row.size(); ++j)
      squares[weight.second ? j : index] += double{row[j]} * row[j];
  });
  return squares;
}

/// Returns whether the rows and the weights have numbers to go by.
bool chooseFactors(std::span<const Multiplier> weights, InputStatistics& statistics) {
  // A feature that few rows left at zero may well be used by others.
  constexpr double kLeastSquare = 1e-3;
  constexpr double kUnseenRows = 1;
  if (statistics.rows.empty()) return false;
  const size_t features = statistics.rows.front()->dims()[1];
  Squares sums(features);
  for (const TensorPtr& part : statistics.rows) {
    forEachRowOf(*part, [&](int64_t, std::span<const float> row) {
      const double length = usableLengthOf(row);
      if (length == 0) return;
      for (size_t k = 0; k < features; ++k) sums[k] += std::pow(row[k] / length, 2);
      ++statistics.usableRows;
    });
  }
  const auto rows = static_cast<double>(statistics.usableRows);
  Squares inputs(features, std::max(kLeastSquare, kUnseenRows / std::max(rows, 1.0)));
  Squares ofWeights(features, kLeastSquare);
  if (!addNormalized(sums, inputs)) return false;
  for (const Multiplier& weight : weights) {
    if (!addNormalized(squaresOfWeight(weight, features), ofWeights)) return false;
  }

  double balanced = 0;
  for (size_t k = 0; k < features; ++k) {
    statistics.factors.push_back(static_cast<float>(std::pow(inputs[k] / ofWeights[k], 0.25)));
    balanced += std::sqrt(inputs[k] * ofWeights[k]);
  }
  statistics.gain = std::reduce(inputs.begin(), inputs.end()) *
                    std::reduce(ofWeights.begin(), ofWeights.end()) / (balanced * balanced);
  return true;
}

}  // namespace

float usableLengthOf(std::span<const float> row) {
  double sum = 0;
  for (const double element : row) sum += element * element;
  const auto length = static_cast<float>(std::sqrt(sum));
  return std::isnormal(length) ? length : 0;
}

Smoothing::Smoothing(const Model& model, const FloatNodes& kept, const measure::SampleSet& samples,
                     int64_t mostRows, const measure::Runner& runner) {
  TrialModel trial(model, kept);
  padding::removePaddingMarkers(*trial.model);
  absl::flat_hash_map<const Node*, Multiplier> weightsByProduct;
  for (const WeightReaders& readers : weightReadersOf(*trial.model, trial.kept)) {
    if (readers.weight->constant()->isMissing()) continue;
    for (const WeightReaders::Product& product : readers.products)
      weightsByProduct[product.node] = {readers.weight->constant(), product.transposes};
  }

  // Inputs that meet one weight need the same factors.
  std::vector<measure::ActivationRequest> requests;
  absl::flat_hash_map<const Value*, size_t> requestsByInput;
  std::vector<std::pair<Multiplier, size_t>> weights;
  absl::flat_hash_map<Multiplier, size_t> requestsByWeight;
  DisjointSets groups(weightsByProduct.size());
  for (const Node* product : nodesOf(*trial.model)) {
    const auto found = weightsByProduct.find(product);
    if (found == weightsByProduct.end() || product->intAttribute("transA", 0) != 0) continue;
    const Multiplier& weight = found->second;
    Value* input = product->input(0);
    if (input->isConstant()) continue;
    const size_t request = requestsByInput.try_emplace(input, requests.size()).first->second;
    if (request == requests.size())
      requests.push_back({input, weight.first->dims()[weight.second ? 1 : 0]});
    const auto [first, isNew] = requestsByWeight.try_emplace(weight, request);
    if (isNew) weights.emplace_back(weight, request);
    groups.join(request, first->second);
  }

  const auto activations =
      measure::collectActivations(*trial.model, requests, mostRows, samples, runner);
  std::vector<measure::Activations> rows(requests.size());
  for (size_t i = 0; i < requests.size(); ++i)
    std::ranges::copy(activations[i], std::back_inserter(rows[groups.find(i)]));
  std::map<size_t, std::vector<Multiplier>> weightsByGroup;
  for (const auto& [weight, request] : weights)
    weightsByGroup[groups.find(request)].push_back(weight);
  for (const auto& [group, members] : weightsByGroup) {
    InputStatistics statistics{all_.size(), std::move(rows[group])};
    if (!chooseFactors(members, statistics)) continue;
    for (const Multiplier& weight : members) indices_[weight] = all_.size();
    all_.push_back(std::move(statistics));
  }
}

const InputStatistics* Smoothing::of(const TensorPtr& weight, bool transposes) const {
  const auto found = indices_.find(Multiplier(weight, transposes));
  return found != indices_.end() ? &all_[found->second] : nullptr;
}

}  // namespace onnxopt::precision
