#include "passes/framework/input_dimensions.h"

#include <algorithm>

#include "ir/ops/operands.h"

namespace onnxopt {

InputDimensions::InputDimensions(const Model& model) {
  for (Value* input : model.graph().inputs()) {
    if (input->shape() == nullptr || !input->type.isTensor()) continue;
    for (int64_t axis = 0; axis < std::ssize(*input->shape()); ++axis) {
      const Dim dim = dimensionOf(input, axis);
      if (dim.isSymbol()) firstOccurrences_.try_emplace(dim, Run{input, axis, axis + 1});
    }
  }
}

std::optional<InputDimensions::Run> InputDimensions::longestRun(std::span<const Dim> dims) const {
  const auto found = dims.empty() ? firstOccurrences_.end() : firstOccurrences_.find(dims[0]);
  if (found == firstOccurrences_.end()) return std::nullopt;
  Run run = found->second;
  const auto available = std::span(*run.input->shape()).subspan(run.begin);
  run.end = run.begin + (std::ranges::mismatch(dims, available).in1 - dims.begin());
  return run;
}

bool InputDimensions::covers(std::span<const Dim> dims) const {
  return std::ranges::all_of(
      dims, [&](Dim dim) { return dim.isConstant() || firstOccurrences_.contains(dim); });
}

Value* InputDimensions::build(Builder& builder, std::span<const Dim> dims) const {
  if (const auto values = constantsOf(dims)) return builder.list(*values);
  Values parts;
  while (!dims.empty()) {
    const auto run = longestRun(dims);
    const int64_t length = run ? run->end - run->begin
                               : std::ranges::find_if_not(dims, &Dim::isConstant) - dims.begin();
    parts.push_back(run ? builder.dimensions(run->input, run->begin, run->end)
                        : builder.list(*constantsOf(dims.first(length))));
    dims = dims.subspan(length);
  }
  return builder.concat(parts, 0);
}

}  // namespace onnxopt
