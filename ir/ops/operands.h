#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "ir/node.h"

// Reading a node's operands, in whichever form its opset uses. Every function takes null and
// malformed input, and then gives nothing.

namespace onnxopt {

/// The most elements that contentsOf follows.
inline constexpr int64_t kMostContents = 64;

/// The elements of a small integer or bool tensor in row-major order, as far as they are known.
/// An element may be unknown.
std::optional<Dims> contentsOf(const Value* value);

/// The elements of an integer or bool tensor, if all are known constants.
std::optional<Ints> intsOf(const Value* value);

/// The same for a tensor with exactly one element, of any rank.
std::optional<int64_t> intOf(const Value* value);

/// The number that fills a constant. See Tensor::uniformValue.
std::optional<double> uniformValueOf(const Value* value);

/// The number in a constant with exactly one element, of any rank.
std::optional<double> scalarOf(const Value* value);

/// The dimensions of `value`, if all are constants.
std::optional<Ints> staticShapeOf(const Value* value);

/// Dimension `axis` of `value`, counted from the end if negative. Unknown if there is none.
Dim dimensionOf(const Value* value, int64_t axis);

/// Whether both shapes are known and equal on every run.
bool sameShape(const Value* a, const Value* b);

/// Whether broadcasting `operand` against a tensor of `shape` always gives `shape`.
bool broadcastsInto(const Value* operand, std::span<const Dim> shape);

/// `axis` counted from the front, if it is within `rank`.
std::optional<size_t> normalizeAxis(int64_t axis, size_t rank);

/// The same for each of `axes`, in their order, if none repeats.
std::optional<Ints> normalizeAxes(std::span<const int64_t> axes, size_t rank);

/// The `axis` attribute, or the operator's default in the model's opset. It may be negative.
int64_t givenAxis(const Node& node);
inline bool takesAxisAsOperand(Op op) { return op == Op::CumSum || op == Op::CumProd; }
/// That axis, or the one that CumSum takes as an operand, counted from the front of input 0.
std::optional<size_t> axisOf(const Node& node);

/// A list that is an attribute in older opsets and an input in newer ones. Empty if the node has
/// neither, and absent if it is not constant.
std::optional<Ints> listOperand(const Node& node, std::string_view attribute, size_t input);

/// The opset from which a reduction, Squeeze or Unsqueeze takes its axes as an operand.
inline int64_t firstOpsetWithAxesOperand(Op op) {
  return isReduction(op) && op != Op::ReduceSum ? 18 : 13;
}

/// The permutation of a Transpose, with its default filled in.
std::optional<Ints> permutationOf(const Node& transpose);

/// The axes that a reduction reduces or a Squeeze removes, counted in its input, or that an
/// Unsqueeze inserts, counted in its output. Sorted, not negative, and with defaults filled in.
std::optional<Ints> axesOf(const Node& node);

/// One axis of a Slice. `start` and `end` are as the node gives them, and may be unknown.
struct SliceRange {
  size_t axis;
  Dim start;
  Dim end;
  int64_t step;
};
std::optional<std::vector<SliceRange>> rangesOf(const Node& slice);

/// The elements that a SliceRange selects. Either field may be unknown.
struct SliceExtent {
  Dim first;
  Dim count;
};
SliceExtent extentOf(const SliceRange& range, Dim dimension);

/// The amounts of a Pad for every axis of its input: all beginnings, then all ends.
std::optional<Dims> padsOf(const Node& pad);

/// The scales of a Resize or Upsample, if they are constant. Empty or absent beside sizes.
std::optional<std::vector<double>> scalesOf(const Node& resize);

/// The entry of a Resize's scales or sizes that is for `axis`, if there is one.
std::optional<size_t> resizeEntryOf(const Node& resize, size_t axis);

/// Whether the node only asks for the shape or element type of that operand.
bool readsNoElements(const Use& use);

/// Whether `node` is of ai.onnx.ml, in a version that we know. No rule matches these operators, but
/// they are inferred, folded and merged.
bool isMachineLearningOperator(const Node& node);

/// Whether `node` is an operator that we know, and gives the same outputs for the same inputs.
/// It looks into subgraphs.
bool isDeterministic(const Node& node);

}  // namespace onnxopt
