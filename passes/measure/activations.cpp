#include "passes/measure/activations.h"

#include <algorithm>

#include "ir/builder/builder.h"
#include "passes/measure/probes.h"
#include "passes/measure/sample_set.h"
#include "passes/measure/tensor_store.h"

namespace onnxopt::measure {
namespace {

/// Multiples of a large prime, which modulo any lesser count are all different. A plain stride
/// could take the same position of every sequence.
TensorPtr scatteredIndices(int64_t count) {
  constexpr int64_t kPrime = 1'000'000'007;
  Ints indices(count);
  for (int64_t i = 0; i < count; ++i) indices[i] = i * kPrime;
  return Tensor::list(indices);
}

/// A matrix of the main graph with a row for each of `indices`, or all rows if they are fewer.
Value* probeOfRows(const ActivationRequest& request, Value* indices) {
  Builder builder(*request.value->graph());
  Value* rows = builder.reshape(builder.cast(request.value, DType::Float), {-1, request.features});
  Value* count = builder.dimensions(rows, 0, 1);
  Value* isEmpty = builder.create(Op::Not, {builder.cast(count, DType::Bool)});
  Value* divisor = builder.create(Op::Add, {count, builder.cast(isEmpty, DType::Int64)});
  Value* taken = builder.create(Op::Slice, {indices, builder.list({0}), count});
  rows = builder.create(Op::Gather, {rows, builder.create(Op::Mod, {taken, divisor})});

  const TensorPtr noRows = Tensor::fromBytes(DType::Float, {0, request.features}, {});
  while (rows->graph()->owner() != nullptr)
    rows = liftFromBranch(rows, noRows, {.dtype = DType::Float});
  return rows;
}

}  // namespace

std::vector<Activations> collectActivations(Model& model,
                                            std::span<const ActivationRequest> requests,
                                            int64_t mostRows, const SampleSet& samples,
                                            const Runner& runner) {
  std::vector<Activations> all(requests.size());
  const auto isInBranches = [](const ActivationRequest& request) {
    const Node* owner = request.value->graph()->owner();
    while (owner != nullptr && owner->is(Op::If)) owner = owner->graph().owner();
    return owner == nullptr;
  };
  if (samples.empty() || std::ranges::none_of(requests, isInBranches)) return all;
  // A forked child has the values at the same addresses.
  const auto addProbes = [&](Model& copy) {
    const int64_t rowsPerSample = ((mostRows - 1) / std::ssize(samples)) + 1;
    Value* indices = copy.addConstant(scatteredIndices(rowsPerSample));
    replaceOutputsByProbes(copy, requests.size(), [&](size_t i) {
      return isInBranches(requests[i]) ? probeOfRows(requests[i], indices) : nullptr;
    });
  };
  TensorStore store(model);
  const auto addSample = [&](size_t, NamedTensors outputs) {
    outputs = store.keep(std::move(outputs));
    for (size_t i = 0; i < requests.size(); ++i) {
      const auto found = outputs.find(probeNameOf(i));
      if (found != outputs.end()) all[i].push_back(found->second);
    }
  };
  runner.sweep("measuring activations", model, samples, addSample, {.edit = addProbes});
  return all;
}

}  // namespace onnxopt::measure
