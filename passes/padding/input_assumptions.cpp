#include "passes/padding/input_assumptions.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "ir/shape/inference.h"
#include "ir/shape/input_shapes.h"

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

/// Equates the inputs that are declared like `ids` with it. A mask may only be looked up, so that
/// its sizes never meet those of the ids.
void matchDeclarationsTo(const Dims& ids, const Model& model) {
  const auto isNamedAlike = [](Dim a, Dim b) { return asDeclared(a) == asDeclared(b); };
  for (const Value* input : model.graph().inputs()) {
    const Dims shape = input->type.shape.value_or(Dims());
    if (shape.size() != ids.size()) continue;
    const bool isMirrored = !std::ranges::equal(shape, ids, isNamedAlike) && shape.size() == 2 &&
                            isNamedAlike(shape[0], ids[1]) && isNamedAlike(shape[1], ids[0]);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const Dim own = ids[isMirrored ? 1 - axis : axis];
      if (isNamedAlike(shape[axis], own)) model.dims().assumeEqual(shape[axis], own);
    }
  }
}

/// Equates each dimension of an input with the one of `ids` that it is broadcast against. Returns
/// whether there was any.
bool matchInputsTo(const Dims& ids, const Model& model) {
  const absl::flat_hash_set<Dim> computed = computedDimensionsIn(model.graph());
  std::vector<std::pair<Dim, Dim>> pairs;
  for (const Value* input : model.graph().inputs()) {
    for (const Dim dim : input->type.shape.value_or(Dims())) {
      if (!dim.isSymbol() || std::ranges::count(ids, dim) > 0) continue;
      const auto meets = [&](Dim own) {
        const Dim both = broadcast(own, dim);
        return !own.isConstant() && (both == own || computed.contains(both));
      };
      if (std::ranges::count_if(ids, meets) == 1)
        pairs.emplace_back(dim, *std::ranges::find_if(ids, meets));
    }
  }
  bool matched = false;
  for (const auto& [dim, own] : pairs) matched |= model.dims().assumeEqual(dim, own);
  return matched;
}

}  // namespace

InputAssumptions::InputAssumptions(Model& model, const Value& ids)
    : model_(model), factCount_(model.dims().factCount()) {
  for (const Dim dim : *ids.shape()) model.dims().assumeNonZero(dim);
  matchDeclarationsTo(*ids.shape(), model);
  int round = 0;
  do {
    inferTypes(model);
  } while (round++ < kMostRounds && ids.shape() != nullptr && matchInputsTo(*ids.shape(), model));
}

InputAssumptions::~InputAssumptions() {
  model_.dims().retractFacts(factCount_);
  assignInputTypes(model_);
}

}  // namespace onnxopt::padding
