// The Grower's operators that few rules start from. They try inference and folding, and stand in
// the way of rules that move other operators.

#include <algorithm>

#include "ir/ops/operands.h"
#include "tests/random/grower.h"

namespace onnxopt::testing {

Value* Grower::alongAxis(Value* x) {
  using enum Op;
  const Op op = random_.among({ArgMax, CumSum, TopK, LayerNormalization, LogSoftmax, Hardmax,
                               LpNormalization, GatherElements, Compress});
  if (!b_.has(op) || !isFloat(x->dtype())) return x;
  const int64_t axis = axisOf(x);
  switch (op) {
    case ArgMax:
      return b_.create(op, {x}, {{"axis", axis}, {"keepdims", random_.between(0, 1)}});
    case CumSum:
      return b_.create(op, {x, b_.scalar(DType::Int64, axis)},
                       {{"reverse", random_.between(0, 1)}});
    case TopK: {
      Value* count = random_.oneIn(2) ? b_.list({1}) : dimension(x, random_.below(*x->rank()));
      return pickOutput(b_.createNode(op, {x, count}, {{"axis", axis}}, 2));
    }
    case LayerNormalization:
      return b_.create(op, {x, constantFor(x, x->dtype())}, {{"axis", axis}});
    case GatherElements:
      return b_.create(op, {x, b_.create(ArgMin, {x}, {{"axis", axis}})}, {{"axis", axis}});
    case Compress:
      return b_.create(op, {x, b_.constant(random_.tensor(DType::Bool, {2}))}, {{"axis", axis}});
    default:
      return b_.create(op, {x}, {{"axis", axis}});
  }
}

Value* Grower::rearrange(Value* x) {
  using enum Op;
  const Op op = random_.among({Trilu, NonZero, DepthToSpace, SpaceToDepth, GatherND, Einsum, Resize,
                               GlobalAveragePool, ScatterND, EyeLike});
  if (!b_.has(op)) return x;
  const auto firstRow = [&] {
    return b_.constant(Tensor::fromInts(DType::Int64, {1, 1}, Ints{0}));
  };
  switch (op) {
    case Trilu:
      return b_.create(op, {x}, {{"upper", random_.between(0, 1)}});
    case DepthToSpace:
    case SpaceToDepth:
      return b_.create(op, {x}, {{"blocksize", random_.between(1, 2)}});
    case GatherND:
      return b_.create(op, {x, firstRow()});
    case ScatterND:
      return b_.create(op, {x, firstRow(), b_.slice(x, {-1}, {INT64_MAX}, {0})});
    case Einsum:
      return contract(x);
    case Resize:
      return resize(x);
    default:
      return b_.create(op, {x});
  }
}

Value* Grower::contract(Value* x) {
  const std::string equation = random_.among(
      {"...ij,...kj->...ik", "...i,...i->...", "i...,j...->ij...", "...ij,...ij->...ji"});
  Value* other = partnerFor(x, x->dtype());
  return b_.create(Op::Einsum, {x, other->rank() == x->rank() ? other : x},
                   {{"equation", equation}});
}

Value* Grower::resize(Value* x) {
  if (b_.opset() < 13) return x;
  const size_t rank = *x->rank();
  const std::string mode = random_.among({"nearest", "nearest", "linear"});
  if (random_.oneIn(2)) {
    Value* sizes = b_.concat({b_.dimensions(x, 0, rank - 1), dimension(x, random_.below(rank))}, 0);
    return b_.create(Op::Resize, {x, nullptr, nullptr, sizes}, {{"mode", mode}});
  }
  std::vector<double> scales(rank, 1);
  scales.back() = random_.among({1.0, 1.1, 2.0, 0.5, 1.5});
  Value* factors = b_.constant(Tensor::fromDoubles(DType::Float, {std::ssize(scales)}, scales));
  return b_.create(Op::Resize, {x, nullptr, factors}, {{"mode", mode}});
}

Value* Grower::throughSequence(Value* x) {
  using enum Op;
  if (!b_.has(SplitToSequence)) return x;
  const int64_t axis = axisOf(x);
  Value* parts =
      random_.oneIn(2)
          ? b_.create(SequenceConstruct, {x, unary(x)})
          : b_.create(SplitToSequence, {x, random_.oneIn(2) ? b_.scalar(DType::Int64, 2) : nullptr},
                      {{"axis", axis}});
  if (random_.oneIn(4)) parts = b_.create(SequenceInsert, {parts, x});
  if (random_.oneIn(2))
    return b_.create(SequenceAt, {parts, b_.scalar(DType::Int64, random_.between(-2, 1))});
  return b_.create(ConcatFromSequence, {parts}, {{"axis", axis}});
}

/// Arithmetic on dimensions, which inference follows symbolically.
Value* Grower::calculate(Value* x) {
  using enum Op;
  if (b_.opset() < 12) return x;
  const auto leaf = [&] {
    return random_.oneIn(3) ? b_.list({random_.between(-2, 4)})
                            : dimension(x, random_.below(*x->rank()));
  };
  Values terms{leaf(), leaf()};
  for (int64_t steps = random_.between(1, 5); steps > 0; --steps) {
    const Op op = random_.among({Add, Sub, Sub, Mul, Min, Max, Div, Mod, Where, Abs});
    Value* a = terms.back();
    Value* b = random_.oneIn(2) ? leaf() : random_.among(terms);
    if (op == Div || op == Mod) {
      b = random_.oneIn(2) ? b_.list({random_.among({2, 3, 4, -2})})
                           : b_.create(Max, {b, b_.list({1})});
    }
    if (op == Where) {
      Value* truth = b_.create(random_.among({Equal, Less, GreaterOrEqual}), {a, b});
      terms.push_back(b_.create(op, {truth, random_.among(terms), leaf()}));
    } else {
      terms.push_back(op == Abs ? b_.create(op, {a}) : b_.create(op, {a, b}));
    }
  }
  if (random_.oneIn(2)) return b_.concat(terms, 0);
  return b_.create(Slice, {x, random_.among(terms), terms.back(), b_.list({axisOf(x)}),
                           b_.list({random_.among({1, 1, 2, -1})})});
}

}  // namespace onnxopt::testing
