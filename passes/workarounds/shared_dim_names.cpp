// Saving names the sizes apart on the results of the nodes that read an input. That does not reach
// the values which ONNX Runtime makes itself, when it casts float16 to float or inlines a function
// body: these inherit the input's names. A Reshape in between copies nothing, and can be named.

#include "passes/workarounds/shared_dim_names.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "ir/builder/builder.h"
#include "ir/ops/operands.h"
#include "ir/shape/inference.h"

namespace onnxopt::workarounds {
namespace {

using SizesByName = absl::flat_hash_map<std::string_view, Dim>;

/// Whether the runtime casts this operand to float, for want of a float16 kernel.
bool isCastByRuntime(const Use& use) {
  const Op op = use.user().opName().op;
  const bool hasHalfKernel = onlyCopies(op) || isRelayout(op) || readsNoElements(use) ||
                             op == Op::Attention || op == Op::Cast || use.user().hasSubgraphs();
  return use.value()->dtype() == DType::Float16 && isStandard(op) && !hasHalfKernel;
}

bool isReplacedByRuntime(const Use& use) {
  const Node& reader = use.user();
  switch (reader.opName().op) {
    case Op::GroupNormalization:
    case Op::HardSwish:
    case Op::Mish:
    case Op::Swish:
      return true;
    case Op::Cast:
      // A Cast to float16 cancels against the runtime's own Cast back.
      return reader.output() != nullptr &&
             std::ranges::any_of(reader.output()->uses(), isCastByRuntime);
    default:
      return isCastByRuntime(use);
  }
}

/// Adds the sizes of `input` to `known`, unless one of its names would then stand for two.
bool addUnlessAmbiguous(const Value& input, SizesByName& known) {
  const std::optional<Dims>& declared = input.declared->type.shape;
  if (!declared || declared->size() != input.rank()) return true;
  SizesByName own;
  for (size_t axis = 0; axis < declared->size(); ++axis) {
    const std::string_view name = (*declared)[axis].name();
    if (name.empty()) continue;
    const Dim size = dimensionOf(&input, axis);
    const auto earlier = known.find(name);
    if (earlier != known.end() && earlier->second != size) return false;
    if (own.try_emplace(name, size).first->second != size) return false;
  }
  known.merge(own);
  return true;
}

}  // namespace

size_t separateInputsThatShareNames(Graph& graph) {
  // Before opset 5, Reshape takes its target as an attribute.
  if (!Builder(graph).has(Op::Reshape) || graph.model().opset() < 5) return 0;
  const auto isExposed = [](const Value* input) {
    return std::ranges::any_of(input->uses(), isReplacedByRuntime);
  };
  if (std::ranges::count_if(graph.inputs(), isExposed) > 1) {
    // The nodes that showed two sizes to be equal may be gone, and the model then takes unequal
    // ones.
    graph.model().dims().retractFacts(0);
    inferTypes(graph.model());
  }
  SizesByName inherited;
  size_t added = 0;
  for (Value* input : graph.inputs()) {
    std::vector<std::pair<Node*, size_t>> operands;
    for (const Use& use : input->uses()) {
      if (isReplacedByRuntime(use)) operands.emplace_back(&use.user(), use.index());
    }
    if (operands.empty() || input->declared == nullptr || !isNumeric(input->dtype()) ||
        addUnlessAmbiguous(*input, inherited)) {
      continue;
    }
    Builder builder(graph, &*graph.nodes().begin());
    Value* reshaped = builder.create(Op::Reshape, {input, builder.list(Ints(*input->rank(), 0))});
    for (const auto& [reader, index] : operands) reader->setInput(index, reshaped);
    ++added;
  }
  return added;
}

}  // namespace onnxopt::workarounds
