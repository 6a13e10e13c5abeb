#pragma once

#include <span>
#include <string_view>
#include <variant>

#include "ir/node.h"

// The one table of what the consumers of a model (runtimes, converters, quantizers) lack or get
// wrong. docs/reference/runtime-faults.md is generated from it.

namespace onnxopt {

struct ConsumerFault {
  /// Whether there is no kernel for an operator on a type. See hasKernel.
  using LacksKernel = bool (*)(Op, DType, int64_t opset);
  /// Whether the rewrite that the entry names would lead to the fault at a node. See risksFault.
  using NodePredicate = bool (*)(const Node&);
  /// Whether the fault shows once a use reads a value directly. See mustStayApart.
  using EdgePredicate = bool (*)(const Value&, const Use&);

  std::string_view name;
  /// The tool that has the fault, with the versions in which it was seen.
  std::string_view consumer;
  std::string_view pattern;
  std::string_view effect;
  /// What onnxopt does about it.
  std::string_view remedy;
  /// Empty where the remedy holds for every model.
  std::variant<std::monostate, LacksKernel, NodePredicate, EdgePredicate> test = {};
};

std::span<const ConsumerFault> consumerFaults();

/// Whether runtimes can be counted on to run `op` on `dtype`. Ask before creating a node of an
/// operator or a type that the model did not use in that place.
bool hasKernel(Op op, DType dtype, int64_t opset);

/// Whether a node that runs in opset `from` may not run in `to`. That can be so even where
/// hasKernel is false for both, as a runtime has more kernels than can be counted on.
bool losesKernel(Op op, DType dtype, int64_t from, int64_t to);

/// Whether Reshape, Squeeze, Unsqueeze, Transpose, Gather, Slice, Split and Concat all have one.
bool isMovable(DType dtype);

/// Whether the entry `name`, which must have a NodePredicate, applies to `node`.
bool risksFault(std::string_view name, const Node& node);

/// Whether some consumer goes wrong if `use` reads `value`, itself or through nodes that it
/// removes. Passes need not ask: work-around-faults separates such pairs at the end of a run.
bool mustStayApart(const Value& value, const Use& use);

}  // namespace onnxopt
