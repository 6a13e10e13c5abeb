#pragma once

#include "ir/builder/builder.h"
#include "tests/random/random.h"

namespace onnxopt::testing {

/// Applies random operators to values, mostly in ways that fit their inferred shapes.
class Grower {
 public:
  /// `pool` holds what new nodes may read besides. Results join it.
  Grower(Builder& builder, Random& random, std::vector<Value*>& pool)
      : b_(builder), random_(random), pool_(pool) {}

  /// A value computed from `x`, or `x` itself if the chosen operator does not suit it.
  Value* grow(Value* x);

 private:
  Value* unary(Value* x);
  Value* binary(Value* x);
  Value* select(Value* x);
  Value* cast(Value* x);
  Value* transpose(Value* x);
  Value* reshape(Value* x);
  Value* changeUnitAxes(Value* x);
  Value* slice(Value* x);
  Value* concat(Value* x);
  Value* split(Value* x);
  Value* gather(Value* x);
  Value* expand(Value* x);
  Value* pad(Value* x);
  Value* reduce(Value* x);
  Value* multiply(Value* x);
  Value* slideWindow(Value* x);
  Value* measure(Value* x);

  // In grower_rare.cpp.
  Value* alongAxis(Value* x);
  Value* rearrange(Value* x);
  Value* contract(Value* x);
  Value* resize(Value* x);
  Value* throughSequence(Value* x);
  Value* calculate(Value* x);

  // In grower_subgraphs.cpp.
  Value* branch(Value* x);
  Value* loop(Value* x);
  Value* scan(Value* x);
  Value* growWithin(Graph& body, Value* x);
  Value* condition(Builder& builder, Value* x);

  Value* pickOutput(const Node& node) { return random_.among(node.outputs()); }
  Value* constantFor(const Value* x, DType dtype);
  Value* partnerFor(Value* x, DType dtype);
  Value* dimension(Value* x, int64_t axis);
  int64_t axisOf(const Value* x);
  int64_t withRandomSign(int64_t axis, size_t rank);

  Builder& b_;
  Random& random_;
  std::vector<Value*>& pool_;
};

}  // namespace onnxopt::testing
