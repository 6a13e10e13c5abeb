#include "passes/padding/input_assumptions.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "ir/dim_expr.h"
#include "ir/shape/inference.h"

namespace onnxopt::padding {
namespace {

/// A round reveals the next input: token types, then positions, then the mask.
constexpr int kMostRounds = 6;

absl::flat_hash_set<Dim> computedDimensionsIn(const Graph& graph) {
  absl::flat_hash_set<Dim> dims;
  for (const Node& node : graph.nodes()) {
    if (node.output() == nullptr || node.output()->shape() == nullptr) continue;
    for (const Dim dim : *node.output()->shape()) {
      if (dim.isKnown() && !dim.isConstant() && !dim.isSymbol()) dims.insert(dim);
    }
  }
  return dims;
}

}  // namespace

InputAssumptions::InputAssumptions(Model& model, const Value& ids) {
  for (const Value* input : model.graph().inputs()) {
    for (const Dim dim : input->type.shape.value_or(Dims())) {
      if (dim.isSymbol() && !dim.isPositive()) mayBeZero_.push_back(loneAtomOf(dim));
    }
  }
  for (const Dim dim : *ids.shape()) model.dims().assumeNonZero(dim);
  int round = 0;
  do {
    inferTypes(model);
  } while (round++ < kMostRounds && ids.shape() != nullptr && matchOnce(model, *ids.shape()));
}

InputAssumptions::~InputAssumptions() {
  for (Atom* symbol : mayBeZero_) symbol->bounds.low = 0;
  for (auto original = originals_.rbegin(); original != originals_.rend(); ++original) {
    original->input->type = std::move(original->type);
    original->input->declared->type = std::move(original->declared);
  }
}

bool InputAssumptions::matchOnce(const Model& model, const Dims& ids) {
  const absl::flat_hash_set<Dim> computed = computedDimensionsIn(model.graph());
  const size_t countBefore = originals_.size();
  for (Value* input : model.graph().inputs()) {
    if (input->shape() == nullptr || input->declared == nullptr) continue;
    Dims shape = *input->shape();
    for (Dim& dim : shape) {
      if (!dim.isSymbol() || std::ranges::count(ids, dim) > 0) continue;
      const auto meets = [&](Dim own) {
        return own != 1 && computed.contains(broadcast(own, dim));
      };
      if (std::ranges::count_if(ids, meets) == 1) dim = *std::ranges::find_if(ids, meets);
    }
    if (shape == *input->shape()) continue;
    originals_.push_back({input, input->type, input->declared->type});
    input->declared->type.shape = shape;
  }
  return originals_.size() > countBefore;
}

}  // namespace onnxopt::padding
