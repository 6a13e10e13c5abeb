#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// The table of operators. Its rows are in ops.def.

namespace onnxopt {

/// The newest opset of the default domain whose operators we know.
inline constexpr int64_t kNewestOpset = 29;
/// The newest that libonnx has schemas for. ir/ops/redefinitions.h covers those after it.
inline constexpr int64_t kNewestSchemaOpset = 27;
inline constexpr std::string_view kContribDomain = "com.microsoft";

enum class Op : uint16_t {
#define ONNXOPT_OP(name, ...) name,
#define ONNXOPT_CONTRIB_OP(name, ...) Contrib##name,
#include "ir/ops/ops.def"
  /// The hidden node that reads a graph's outputs.
  Return,
  /// Anything that no rule may match: an operator without a row, a call, a pinned node.
  Opaque,
};
inline constexpr size_t kOpCount = static_cast<size_t>(Op::Opaque) + 1;

/// An operator as the file names it. Interned by the model, so equal names share an address.
struct OpName {
  std::string domain;
  std::string type;
  std::string overload;
  Op op = Op::Opaque;
};

/// The ways in which axes pass through an operator. axis_flow.cpp has a case for each.
enum class Flow : uint8_t {
  Unknown,
  /// All operands broadcast against the result.
  Elementwise,
  /// The first operand does, and the others are parameters.
  FirstElementwise,
  /// Mixes the elements along `axis`.
  AlongAxis,
  /// Mixes the elements along `axis` and all later axes.
  FromAxis,
  /// Mixes only the last axis of its first operand.
  PerRow,
  /// Mixes only its last two axes.
  PerMatrix,
  /// Mixes all but the first axis.
  PerSample,
  /// Mixes all but the first two axes. A further operand has an element per channel.
  PerChannel,
  // These are named after an operator that has them.
  Attention,
  BatchNorm,
  Concat,
  Convolution,
  Einsum,
  Gather,
  GatherElements,
  GatherND,
  Gemm,
  MatMul,
  Pad,
  Quantization,
  Recurrence,
  Reduction,
  Reshape,
  Resize,
  Rotary,
  SkipNorm,
  Slice,
  Softmax,
  Tile,
  Transpose,
};

/// The last column of a row.
struct OpFacts {
  /// The bits in op.cpp, each of which has a function below.
  uint32_t traits = 0;
  /// Elementwise operators, reductions and reshapes need not repeat theirs.
  Flow flow = Flow::Unknown;
  /// The default of its `axis` attribute.
  int axis = 0;
  /// Which operand is the second factor or the filter.
  size_t weight = 1;
};

/// The operator's type, without its domain.
std::string_view nameOf(Op op);
std::string_view domainOf(Op op);
/// Opaque if there is no such row.
Op findOp(std::string_view type, std::string_view domain = {});
/// The version of its domain that introduced `op`.
int firstOpset(Op op);
/// How many leading inputs a node has in every opset. Loading checks it, so rules need not.
size_t minInputs(Op op);
Flow flowOf(Op op);
/// What an absent `axis` attribute stands for.
int64_t defaultAxis(Op op, int64_t opset);
/// Which operand of a product or a convolution is the second factor or the filter.
size_t weightIndex(Op op);

/// Whether `op` is of ONNX's default domain.
bool isStandard(Op op);
/// Whether `op` is of com.microsoft. Shapes and axes flow through those, but we never add or fold
/// one.
bool isContrib(Op op);

/// Maps each element of its only input to one element of its only output.
bool isUnaryElementwise(Op op);
/// Broadcasts its inputs against each other, then works element by element.
bool isBroadcasting(Op op);
/// Either of the two above.
bool isElementwise(Op op);
/// Gives exactly the same result with its two inputs swapped.
bool isCommutative(Op op);
/// Gives bool, whatever the type of its operands.
bool givesBool(Op op);
/// ReduceSum and its family.
bool isReduction(Op op);
/// Draws random numbers, whatever its inputs. Dropout does so only in training mode.
bool isRandom(Op op);
/// Its first result has the element type and shape of its first operand, though it is not unary.
bool keepsType(Op op);
/// Mixes positions, yet gives a result for each, on the axes of its first operand.
bool isAligned(Op op);

/// Gives the elements of its first operand in their order, under another shape.
bool isReshaping(Op op);
/// Gives all the elements of its first operand and no others, perhaps moved or repeated.
bool onlyRearranges(Op op);
/// Each element of its results is an element of its first operand.
bool onlyCopies(Op op);
/// Transposes, cuts or joins its operands, and so computes nothing from a weight but a new layout.
bool isRelayout(Op op);

/// Multiplies matrices.
bool isProduct(Op op);
/// A product, convolution, recurrence or attention: where a network spends its time.
bool isLayer(Op op);

}  // namespace onnxopt
