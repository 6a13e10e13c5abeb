#pragma once

#include <string>

#include "ir/builder/builder.h"

namespace onnxopt::lower {

/// Builds, in front of a node, the nodes that take its place, and names them after it.
class Decomposer : public Builder {
 public:
  /// `targetOpset` is the one that the model will be converted to next, or else its own.
  Decomposer(Node& node, int64_t targetOpset)
      : Builder(node.graph(), &node), name_(node.name), targetOpset_(targetOpset) {}

  int64_t targetOpset() const { return targetOpset_; }

  Value* add(Value* a, Value* b) { return create(Op::Add, {a, b}); }
  Value* sub(Value* a, Value* b) { return create(Op::Sub, {a, b}); }
  Value* mul(Value* a, Value* b) { return create(Op::Mul, {a, b}); }
  Value* div(Value* a, Value* b) { return create(Op::Div, {a, b}); }
  Value* less(Value* a, Value* b) { return create(Op::Less, {a, b}); }
  Value* where(Value* test, Value* a, Value* b) { return create(Op::Where, {test, a, b}); }
  Value* gather(Value* x, Value* indices, int64_t axis = 0) {
    return create(Op::Gather, {x, indices}, {{"axis", axis}});
  }

  /// A scalar constant of the type of `x`.
  Value* like(const Value* x, double number) { return scalar(x->dtype(), number); }
  /// A scalar constant of int64.
  Value* integer(int64_t number);
  Value* castIfNeeded(Value* x, DType to) { return x->dtype() == to ? x : cast(x, to); }
  /// The size of one axis of `x`, as a scalar.
  Value* sizeOf(Value* x, int64_t axis);
  /// 0, 1, ... up to the scalar `count`. It needs opset 11.
  Value* iota(Value* count) { return create(Op::Range, {integer(0), count, integer(1)}); }
  /// Reshapes to a computed target in which a 0 is a size, and copies no dimension. In opset 7,
  /// null if the target may hold such a 0.
  Value* reshapeTo(Value* x, Value* target);

 private:
  using Builder::created;
  void created(Node& node) override;

  std::string name_;
  int64_t targetOpset_;
};

/// The largest finite number of a float type.
double largestFiniteOf(DType dtype);

}  // namespace onnxopt::lower
