#include "passes/narrow/slice_outputs.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <map>
#include <memory>

#include "ir/ops/flops.h"
#include "ir/ops/operands.h"
#include "ir/shape/inference.h"
#include "ir/structure.h"
#include "ir/support/error.h"
#include "ir/support/suggest.h"
#include "passes/framework/options.h"
#include "passes/narrow/numpy_index.h"
#include "passes/narrow/plan.h"
#include "passes/verify/verify.h"

namespace onnxopt::narrow {
namespace {

using OutputSlices = std::map<std::string, std::string>;

constexpr Cut::Bounds kWholeAxis{0, std::numeric_limits<int64_t>::max()};
constexpr Cut::Bounds kLastPosition{-1, kWholeAxis.end};

size_t outputNamed(const Graph& graph, const std::string& name) {
  std::vector<std::string> names;
  for (size_t i = 0; i < graph.outputCount(); ++i) {
    if (graph.outputInfo(i).name == name) return i;
    names.push_back(graph.outputInfo(i).name);
  }
  throw UsageError(
      fmt::format("--slice-output: there is no output {}{}", quote(name), suggestion(name, names)));
}

/// The type of an output as the user knows it: as declared, and with the sizes that are proven.
Type typeForUser(const Graph& graph, size_t index) {
  const Type& inferred = graph.output(index)->type;
  Type type = graph.outputInfo(index).declared.type;
  if (!type.isKnown() || !type.shape) return inferred.isKnown() ? inferred : type;
  if (!inferred.shape) return type;
  if (inferred.shape->size() != type.shape->size()) return inferred;
  for (size_t axis = 0; axis < type.shape->size(); ++axis) {
    if ((*inferred.shape)[axis].isConstant()) (*type.shape)[axis] = (*inferred.shape)[axis];
  }
  return type;
}

/// Whether NumPy's slice of an axis of `size` is empty on every run, unless the axis is.
bool keepsNothing(const Cut::Bounds& bounds, Dim size) {
  const auto [start, end, step] = bounds;
  if ((start < 0) == (end < 0) && (step > 0 ? end <= start : end >= start)) return true;
  // ONNX Runtime would read the largest ends as "to the beginning".
  if (step < 0 && end >= std::numeric_limits<int32_t>::max()) return true;
  if (size == 0) return false;
  return (step < 0 && size.isConstant() && start < -size.offset()) ||
         extentOf({0, start, end, step}, size).count == 0;
}

/// NumPy's slice of an axis. Going backwards from before the axis, it keeps nothing, where Slice
/// would keep the first element. So what follows such a start is cut off first.
Value* sliceLikeNumPy(Builder& builder, Value* x, int64_t axis, Cut::Bounds bounds) {
  auto& [start, end, step] = bounds;
  if (step < 0 && start < -1 && !provablyLessEqual(0, dimensionOf(x, axis) + start)) {
    x = builder.slice(x, {0}, {start + 1}, {axis});
    if (end < 0) end -= start + 1;
    start = -1;
  }
  return builder.slice(x, {start}, {end}, {axis}, step != 1 ? Ints{step} : Ints());
}

/// `entries` with `...` expanded. Throws UsageError unless they fit `type`.
std::vector<IndexEntry> fitted(std::vector<IndexEntry> entries, const Type& type) {
  if (!type.isTensor()) throw UsageError("only a tensor can be sliced");
  const auto ellipsis = std::ranges::find_if(
      entries, [](const IndexEntry& entry) { return std::holds_alternative<Ellipsis>(entry); });
  const size_t given = entries.size() - (ellipsis != entries.end() ? 1 : 0);
  if (!type.shape) {
    if (ellipsis != entries.end()) throw UsageError("... needs a known number of axes");
    return entries;
  }
  const Dims& shape = *type.shape;
  if (given > shape.size()) throw UsageError(fmt::format("the index has {} axes", given));
  if (ellipsis != entries.end())
    entries.insert(entries.erase(ellipsis), shape.size() - given, kWholeAxis);
  for (size_t axis = 0; axis < entries.size(); ++axis) {
    const auto size = shape[axis].constant();
    if (const auto* position = std::get_if<int64_t>(&entries[axis])) {
      if (size && (*position >= *size || *position < -*size))
        throw UsageError(fmt::format("axis {} has no index {}", axis, *position));
      continue;
    }
    if (keepsNothing(std::get<Cut::Bounds>(entries[axis]), shape[axis]))
      throw UsageError(fmt::format("it keeps nothing of axis {}", axis));
  }
  return entries;
}

/// Applies `entry` to `x`, and to its declared shape if it has one.
Value* indexAxis(Builder& builder, Value* x, size_t axis, const IndexEntry& entry, Type& type) {
  const auto along = static_cast<int64_t>(axis);
  if (const auto* position = std::get_if<int64_t>(&entry)) {
    if (type.shape) type.shape->erase(type.shape->begin() + along);
    Value* index = builder.constant(Tensor::list(Ints{*position})->reshaped({}));
    return builder.create(Op::Gather, {x, index}, {{"axis", along}});
  }
  const auto& bounds = std::get<Cut::Bounds>(entry);
  if (bounds == kWholeAxis) return x;
  if (bounds.step != 1 && builder.opset() < 10)
    throw UsageError("a step needs --opset 10 or later");
  if (type.shape) (*type.shape)[axis] = Dim();
  return sliceLikeNumPy(builder, x, along, bounds);
}

void sliceOutput(Graph& graph, const std::string& name, const std::string& text) {
  const size_t index = outputNamed(graph, name);
  Type type = typeForUser(graph, index);
  const std::string before = printable(toString(type));
  Value* value = graph.output(index);
  try {
    const std::vector<IndexEntry> entries = fitted(parseIndex(text), type);
    if (value->isInput() && value->name == name) throw UsageError("it is also an input");
    Builder builder(graph);
    // From the back, since a position removes its axis.
    for (size_t axis = entries.size(); axis-- > 0;)
      value = indexAxis(builder, value, axis, entries[axis], type);
  } catch (const UsageError& error) {
    throw UsageError(fmt::format("--slice-output: cannot take {} of {}, which is {}: {}",
                                 quote(text), quote(name), before, error.what()));
  }
  graph.returnNode().setInput(index, value);
  Annotation& declared = graph.outputInfo(index).declared;
  declared.type = std::move(type);
  declared.typeProto.clear();
}

void sliceAll(Model& model, const OutputSlices& slices) {
  inferTypes(model);
  for (const auto& [name, text] : slices) sliceOutput(model.graph(), name, text);
}

/// Has the original compute everything, and slice it at the very end.
class SlicedOutputs : public IntendedChange {
 public:
  explicit SlicedOutputs(OutputSlices slices) : slices_(std::move(slices)) {}

  void prepareReference(Model& reference) const override {
    liftConstantNodes(reference.graph());
    sliceAll(reference, slices_);
  }

 private:
  OutputSlices slices_;
};

size_t sliceOutputs(PassContext& context) {
  const OutputSlices& slices = context.options.outputSlices;
  sliceAll(context.model, slices);
  for (const auto& [name, text] : slices)
    context.report.notes.push_back(fmt::format("Kept {} of output {}", quote(text), quote(name)));
  context.report.intendedChanges.push_back(std::make_shared<SlicedOutputs>(slices));
  return slices.size();
}

/// Whether `value` looks like a score for each word of a vocabulary, at each of several positions.
bool scoresEachPosition(const Value* value) {
  constexpr int64_t kSmallestVocabulary = 1000;
  return value->rank() == 3 && dimensionOf(value, 1).upperBound() > 1 &&
         dimensionOf(value, 2).lowerBound() >= kSmallestVocabulary;
}

/// The share of the arithmetic of its graph that only the earlier positions of `value` need.
double shareForEarlierPositions(Value* value) {
  const Node* producer = value->producer();
  if (producer == nullptr || !scoresEachPosition(value)) return 0;
  if (producer->is(Op::If)) {
    double share = 0;
    for (const Graph* branch : producer->subgraphs())
      share = std::max(share, shareForEarlierPositions(branch->output(value->index())));
    return share;
  }
  const InputDimensions inputs(producer->model());
  const Plan plan(value, Cut(value, 1, kLastPosition), inputs);
  return plan.pays() ? plan.gain() / estimateFlops(producer->graph()) : 0;
}

}  // namespace

Pass sliceOutputsPass() {
  return {.name = "slice-outputs",
          .summary = "Keep the part of an output that --slice-output names",
          .stage = Stage::Surgery,
          .trigger = Trigger::Option,
          .isRequested = [](const PassOptions& options) { return !options.outputSlices.empty(); },
          .run = sliceOutputs};
}

std::vector<std::string> outputsWorthSlicing(const Model& model) {
  constexpr double kSmallestShare = 0.1;
  // Each candidate costs a walk over the graph.
  constexpr size_t kMostCandidates = 4;
  const Graph& graph = model.graph();
  std::vector<std::string> names;
  for (size_t i = 0, candidates = 0; i < graph.outputCount() && candidates < kMostCandidates; ++i) {
    if (!scoresEachPosition(graph.output(i))) continue;
    ++candidates;
    if (shareForEarlierPositions(graph.output(i)) >= kSmallestShare)
      names.push_back(graph.outputInfo(i).name);
  }
  return names;
}

}  // namespace onnxopt::narrow
