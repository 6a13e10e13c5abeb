#include "passes/measure/statistics.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ir/builder/builder.h"
#include "ir/structure.h"
#include "passes/measure/sample_set.h"

// Each request becomes an output: a vector of floats that combines with those of other runs, and
// of other trips of a loop, by its maximum or its sum. A minimum is the maximum of the negation,
// and the last element of a sum is the number of its terms.

namespace onnxopt::measure {
namespace {

bool isSum(Reducer reducer) {
  return reducer == Reducer::Mean || reducer == Reducer::MeanSquare || reducer == Reducer::Count;
}

std::string outputNameOf(size_t request) { return fmt::format("onnxopt.statistic.{}", request); }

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
      vector = owner.is(Op::If) ? liftFromBranch(vector, owner) : liftFromBody(vector, owner);
    }
    return vector;
  }

  Type vectorType() const { return {.dtype = DType::Float, .shape = Dims{Dim(length())}}; }

 private:
  int64_t length() const { return channels_ + (sums_ ? 1 : 0); }
  Op reduction() const { return sums_ ? Op::ReduceSum : Op::ReduceMax; }

  /// What changes neither a sum nor a maximum.
  Value* neutral(Ints dims) {
    const std::vector<double> elements(*elementCountOf(dims), sums_ ? 0 : -HUGE_VAL);
    return constant(Tensor::fromDoubles(DType::Float, std::move(dims), elements));
  }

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

  Value* liftFromBranch(Value* vector, Node& owner) {
    const Graph* own = &graph();
    for (Graph* branch : owner.subgraphs()) {
      setInsertionPoint(*branch);
      Value* result = branch == own ? vector : create(Op::Identity, {neutral({length()})});
      branch->addOutput(result, {"", {.type = vectorType()}});
    }
    setInsertionPoint(owner.graph());
    return typedOutputOf(owner, vectorType());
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
    Value* trips = typedOutputOf(owner, {.dtype = DType::Float});
    return combineRows(reshape(trips, {-1, length()}), {length()});
  }

  static Value* typedOutputOf(Node& node, Type type) {
    Value* output = node.addOutput();
    output->type = std::move(type);
    return output;
  }

  const StatisticRequest& request_;
  bool sums_;
  int64_t channels_;
};

void replaceOutputsByProbes(Model& model, std::span<const StatisticRequest> requests) {
  Graph& graph = model.graph();
  model.avoidedOps.reset();
  graph.eraseOutputs(std::vector(graph.outputCount(), true));
  // ONNX Runtime works towards its last output first. With the earliest value there, each is
  // reduced and freed as soon as it is computed.
  for (size_t i = requests.size(); i-- > 0;) {
    Probe probe(requests[i]);
    if (Value* vector = probe.build()) {
      graph.addOutput(graph.addNode(Op::Identity, {vector}).output(),
                      {outputNameOf(i), {.type = probe.vectorType()}});
    }
  }
  sortTopologically(graph);
  eraseDeadCode(model);
}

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
      if (const auto found = outputs.find(outputNameOf(i)); found != outputs.end())
        accumulate(totals[i], found->second->toDoubles().value(), requests[i].reducer);
    }
  };
  // A forked child has the values at the same addresses.
  runner.sweep("measuring activations", model, samples, addSample,
               {.edit = [&](Model& copy) { replaceOutputsByProbes(copy, requests); }});
  for (size_t i = 0; i < requests.size(); ++i)
    totals[i] = finished(std::move(totals[i]), requests[i].reducer);
  return totals;
}

}  // namespace onnxopt::measure
