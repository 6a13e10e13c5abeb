#include "passes/measure/statistics.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ir/builder/builder.h"
#include "passes/measure/probes.h"
#include "passes/measure/sample_set.h"

// Each request becomes an output: a vector of floats that combines with those of other runs, and
// of other trips of a loop, by its maximum or its sum. A minimum is the maximum of the negation,
// and the last element of a sum is the number of its terms.

namespace onnxopt::measure {
namespace {

bool isSum(Reducer reducer) {
  return reducer == Reducer::Mean || reducer == Reducer::MeanSquare || reducer == Reducer::Count;
}

/// Builds the output for one request.
class Probe : private Builder {
 public:
  explicit Probe(const StatisticRequest& request)
      : Builder(*request.value->graph()),
        request_(request),
        sums_(isSum(request.reducer)),
        channels_(request.channelAxis
                      ? (*request.value->shape())[*request.channelAxis].constant().value()
                      : 1) {}

  /// A value of the main graph, or null.
  Value* build() {
    Value* vector = reduced();
    while (vector != nullptr && graph().owner() != nullptr) {
      Node& owner = *graph().owner();
      vector = owner.is(Op::If) ? liftFromBranch(vector, neutralTensor({length()}), vectorType())
                                : liftFromBody(vector, owner);
      setInsertionPoint(owner.graph());
    }
    return vector;
  }

 private:
  Type vectorType() const { return {.dtype = DType::Float, .shape = Dims{Dim(length())}}; }
  int64_t length() const { return channels_ + (sums_ ? 1 : 0); }
  Op reduction() const { return sums_ ? Op::ReduceSum : Op::ReduceMax; }

  /// What changes neither a sum nor a maximum.
  TensorPtr neutralTensor(Ints dims) const {
    const std::vector<double> elements(*elementCountOf(dims), sums_ ? 0 : -HUGE_VAL);
    return Tensor::fromDoubles(DType::Float, std::move(dims), elements);
  }
  Value* neutral(Ints dims) { return constant(neutralTensor(std::move(dims))); }

  /// Along the first axis, which may be empty.
  Value* combineRows(Value* rows, Ints rowShape) {
    const bool isFlat = rowShape.empty();
    rowShape.insert(rowShape.begin(), 1);
    return reduce(reduction(), concat({rows, neutral(rowShape)}, 0), {0},
                  /*keepDims=*/isFlat);
  }

  Value* reduced() {
    Value* x = request_.value;
    if (x->dtype() != DType::Float) x = cast(x, DType::Float);
    Value* result = request_.reducer == Reducer::Count ? neutral({channels_}) : combined(x);
    if (!sums_) return result;
    Value* terms = create(Op::Div, {create(Op::Size, {x}), list({channels_})});
    return concat({result, cast(terms, DType::Float)}, 0);
  }

  Value* combined(Value* x) {
    const Reducer reducer = request_.reducer;
    const auto axis = request_.channelAxis;
    if (reducer == Reducer::Peak) x = finiteMagnitudesOf(x);
    if (reducer == Reducer::MeanSquare) x = create(Op::Mul, {x, x});
    // The axes behind the channels go first, in one pass over memory.
    if (axis && *axis + 1 != x->rank()) {
      Ints inner(*x->rank() - *axis - 1);
      std::iota(inner.begin(), inner.end(), *axis + 1);
      x = reduce(reducer == Reducer::Lowest ? Op::ReduceMin : reduction(), x, inner, false);
    }
    if (reducer == Reducer::Lowest) x = create(Op::Neg, {x});
    return axis ? combineRows(reshape(x, {-1, channels_}), {channels_})
                : combineRows(reshape(x, {-1}), {});
  }

  Value* finiteMagnitudesOf(Value* x) {
    Value* magnitudes = create(Op::Abs, {x});
    if (opset() < firstOpset(Op::Where)) return magnitudes;
    Value* isFinite = create(Op::Less, {magnitudes, scalar(DType::Float, HUGE_VAL)});
    return create(Op::Where, {isFinite, magnitudes, neutral({})});
  }

  Value* liftFromBody(Value* vector, Node& owner) {
    // A Scan that names the axes of its outputs would need one more.
    const bool stacksTrips =
        owner.is(Op::Loop) ||
        (owner.is(Op::Scan) && opset() >= 9 && owner.findAttribute("scan_output_axes") == nullptr &&
         owner.findAttribute("scan_output_directions") == nullptr);
    if (!stacksTrips) return nullptr;
    graph().addOutput(vector, {"", {.type = vectorType()}});
    setInsertionPoint(owner.graph());
    Value* trips = owner.addOutput();
    trips->type = {.dtype = DType::Float};
    return combineRows(reshape(trips, {-1, length()}), {length()});
  }

  const StatisticRequest& request_;
  bool sums_;
  int64_t channels_;
};

void accumulate(Statistic& total, const Statistic& more, Reducer reducer) {
  if (total.empty()) {
    total = more;
    return;
  }
  std::ranges::transform(total, more, total.begin(), [&](double a, double b) {
    return isSum(reducer) ? a + b : std::max(a, b);
  });
}

Statistic finished(Statistic total, Reducer reducer) {
  if (total.empty()) return {};
  if (!isSum(reducer)) {
    if (std::ranges::max(total) == -HUGE_VAL) return {};
    if (reducer == Reducer::Lowest) std::ranges::transform(total, total.begin(), std::negate());
    return total;
  }
  const double terms = total.back();
  if (terms == 0) return {};
  total.pop_back();
  for (double& sum : total) sum = reducer == Reducer::Count ? terms : sum / terms;
  return total;
}

}  // namespace

std::vector<Statistic> collectStatistics(Model& model, std::span<const StatisticRequest> requests,
                                         const SampleSet& samples, const Runner& runner) {
  std::vector<Statistic> totals(requests.size());
  if (requests.empty()) return totals;
  const auto addSample = [&](size_t, const NamedTensors& outputs) {
    for (size_t i = 0; i < requests.size(); ++i) {
      if (const auto found = outputs.find(probeNameOf(i)); found != outputs.end())
        accumulate(totals[i], found->second->toDoubles().value(), requests[i].reducer);
    }
  };
  // A forked child has the values at the same addresses.
  const auto addProbes = [&](Model& copy) {
    replaceOutputsByProbes(copy, requests.size(),
                           [&](size_t i) { return Probe(requests[i]).build(); });
  };
  runner.sweep("measuring activations", model, samples, addSample, {.edit = addProbes});
  for (size_t i = 0; i < requests.size(); ++i)
    totals[i] = finished(std::move(totals[i]), requests[i].reducer);
  return totals;
}

}  // namespace onnxopt::measure
