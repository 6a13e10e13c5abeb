#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace onnxopt {

/// The newest opset of the default domain whose operators we know.
inline constexpr int64_t kNewestOpset = 27;

enum class Op : uint8_t {
#define ONNXOPT_OP(name, firstOpset, minInputs, traits) name,
#include "ir/ops/ops.def"
#undef ONNXOPT_OP
  /// The hidden node that reads a graph's outputs.
  Return,
  /// Anything that no rule may match: another domain, a newer opset, a call, a pinned node.
  Opaque,
};
inline constexpr size_t kOpCount = static_cast<size_t>(Op::Opaque) + 1;

namespace op {
using enum Op;
}

/// An operator as the file spells it. Interned by the model, so equal names share an address.
struct OpName {
  std::string domain;
  std::string type;
  std::string overload;
  Op op = Op::Opaque;
};

std::string_view nameOf(Op op);

/// The default-domain operator called `type`, or Opaque.
Op findOp(std::string_view type);

/// The opset that introduced `op`.
int firstOpset(Op op);

/// How many leading inputs a node has in every opset. Loading checks it, so rules need not.
size_t minInputs(Op op);

/// Maps each element of its only input to one element of its only output.
bool isUnaryElementwise(Op op);

/// Broadcasts its inputs against each other, then works element by element.
bool isBroadcasting(Op op);

/// Gives exactly the same result with its two inputs swapped.
bool isCommutative(Op op);

/// ReduceSum and its family.
bool isReduction(Op op);

/// Draws random numbers, whatever its inputs. Dropout does so only in training mode.
bool isRandom(Op op);

}  // namespace onnxopt
