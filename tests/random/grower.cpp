#include "tests/random/grower.h"

#include <algorithm>

#include "ir/ops/operands.h"

namespace onnxopt::testing {
namespace {
using enum Op;
constexpr int64_t kEnd = std::numeric_limits<int64_t>::max();
}  // namespace

Value* Grower::grow(Value* x) {
  constexpr size_t kHighestRank = 5;
  if (!x->type.isTensor()) return x;
  if (x->shape() == nullptr || x->rank() > kHighestRank)
    return pool_.emplace_back(random_.oneIn(2) ? b_.create(Shape, {x}) : b_.reshape(x, {-1}));
  using G = Grower;
  if (x->rank() > 0 && random_.oneIn(4)) {
    const auto rare =
        random_.among({&G::alongAxis, &G::rearrange, &G::throughSequence, &G::calculate,
                       &G::calculate, &G::branch, &G::branch, &G::loop, &G::scan});
    return pool_.emplace_back((this->*rare)(x));
  }
  const auto step =
      x->rank() == 0 ? random_.among({&G::unary, &G::binary, &G::select, &G::cast,
                                      &G::changeUnitAxes, &G::expand})
                     : random_.among({&G::unary,       &G::unary,   &G::binary,  &G::binary,
                                      &G::binary,      &G::select,  &G::cast,    &G::transpose,
                                      &G::transpose,   &G::reshape, &G::reshape, &G::changeUnitAxes,
                                      &G::slice,       &G::concat,  &G::split,   &G::gather,
                                      &G::expand,      &G::pad,     &G::reduce,  &G::multiply,
                                      &G::slideWindow, &G::measure});
  return pool_.emplace_back((this->*step)(x));
}

int64_t Grower::withRandomSign(int64_t axis, size_t rank) {
  return b_.opset() >= 11 && random_.oneIn(3) ? axis - static_cast<int64_t>(rank) : axis;
}

int64_t Grower::axisOf(const Value* x) {
  return withRandomSign(random_.below(*x->rank()), *x->rank());
}

Value* Grower::dimension(Value* x, int64_t axis) {
  if (random_.oneIn(2)) return b_.dimensions(x, axis, axis + 1);
  return b_.unsqueeze(b_.create(Gather, {b_.create(Shape, {x}), b_.scalar(DType::Int64, axis)}),
                      {0});
}

Value* Grower::constantFor(const Value* x, DType dtype) {
  Ints dims(random_.oneIn(2) ? 0 : random_.between(0, *x->rank() + (random_.oneIn(4) ? 1 : 0)));
  for (int64_t i = 0; i < std::ssize(dims); ++i) {
    const int64_t size = dimensionOf(x, i - std::ssize(dims)).constant().value_or(1);
    dims[i] = size == 1 && random_.oneIn(6) ? 2 : random_.among({size, int64_t{1}});
  }
  TensorPtr tensor = random_.tensor(dtype, dims, random_.oneIn(8));
  if (tensor == nullptr) tensor = random_.tensor(DType::Float, dims);
  if (random_.oneIn(3)) {
    const Ints same(tensor->elementCount(), random_.between(0, 1));
    tensor = isFloat(tensor->dtype())
                 ? Tensor::fromDoubles(tensor->dtype(), dims,
                                       std::vector<double>(same.begin(), same.end()))
                 : Tensor::fromInts(tensor->dtype(), dims, same);
  }
  return b_.constant(tensor);
}

Value* Grower::partnerFor(Value* x, DType dtype) {
  for (int attempt = random_.oneIn(2) ? 6 : 0; attempt > 0; --attempt) {
    Value* other = random_.among(pool_);
    const bool fits = other->shape() != nullptr &&
                      (broadcastsInto(other, *x->shape()) || broadcastsInto(x, *other->shape()));
    if (fits && other->dtype() == dtype) return other;
  }
  return constantFor(x, dtype);
}

Value* Grower::unary(Value* x) {
  if (x->dtype() == DType::Bool) return b_.create(random_.among({Not, Not, Identity}), {x});
  if (!isFloat(x->dtype())) return b_.create(random_.among({Neg, Abs, Identity}), {x});
  if (random_.oneIn(6) && b_.opset() >= 11) {
    const auto bound = [&] {
      return random_.oneIn(4) ? nullptr : b_.scalar(x->dtype(), random_.between(-2, 2));
    };
    return b_.create(Clip, {x, bound(), bound()});
  }
  const Op op = random_.among({Neg, Abs, Relu, Relu, Sigmoid, Tanh, Sqrt, Reciprocal, Identity,
                               Dropout, LeakyRelu, Softmax, Log});
  if (op != Softmax) return b_.create(op, {x});
  return x->rank() > 0 ? b_.create(op, {x}, {{"axis", axisOf(x)}}) : x;
}

Value* Grower::binary(Value* x) {
  const Op op = x->dtype() == DType::Bool
                    ? random_.among({And, Or, Xor})
                    : random_.among({Add, Add, Mul, Mul, Sub, Div, Min, Max, Less, Greater, Equal});
  Value* other = partnerFor(x, x->dtype());
  return random_.oneIn(3) ? b_.create(op, {other, x}) : b_.create(op, {x, other});
}

Value* Grower::select(Value* x) {
  if (!b_.has(Where)) return x;
  if (x->dtype() == DType::Bool)
    return b_.create(Where, {x, partnerFor(x, DType::Float), partnerFor(x, DType::Float)});
  return b_.create(Where, {partnerFor(x, DType::Bool), x, partnerFor(x, x->dtype())});
}

Value* Grower::cast(Value* x) {
  using enum DType;
  // A float that no integer can hold has no defined conversion.
  if (isFloat(x->dtype())) return b_.cast(x, random_.among({Float, Double, Float16, Bool}));
  return b_.cast(x, random_.among({Float, Float, Float16, Int32, Int64, Int8, UInt8, Bool}));
}

Value* Grower::transpose(Value* x) {
  return random_.oneIn(8) ? b_.create(Transpose, {x})
                          : b_.transpose(x, random_.permutation(*x->rank()));
}

/// Keeps, merges and splits dimensions, and writes each as a constant, 0, -1 or a computation.
Value* Grower::reshape(Value* x) {
  Values parts;
  bool usedMinusOne = false;
  const auto sizeEntry = [&](int64_t axis, int64_t count) {
    const std::optional<int64_t> size =
        product(std::span(*x->shape()).subspan(axis, count)).constant();
    if (!usedMinusOne && random_.oneIn(4)) {
      usedMinusOne = true;
      return b_.list({-1});
    }
    if (count == 1 && axis == std::ssize(parts) && random_.oneIn(4)) return b_.list({0});
    if (size && !random_.oneIn(5)) return b_.list({*size});
    return count == 1 ? dimension(x, axis)
                      : b_.create(Mul, {dimension(x, axis), dimension(x, axis + 1)});
  };
  const int64_t rank = std::ssize(*x->shape());
  for (int64_t axis = 0; axis < rank; ++axis) {
    const int64_t size = dimensionOf(x, axis).constant().value_or(1);
    if (random_.oneIn(8)) parts.push_back(b_.list({1}));
    if (size > 2 && size % 2 == 0 && random_.oneIn(3)) {
      parts.push_back(b_.list({2}));
      parts.push_back(b_.list({size / 2}));
    } else if (axis + 1 < rank && random_.oneIn(3)) {
      parts.push_back(sizeEntry(axis++, 2));
    } else {
      parts.push_back(sizeEntry(axis, 1));
    }
  }
  if (random_.oneIn(6)) std::swap(parts.front(), parts.back());
  Attributes attributes;
  if (b_.opset() >= 14 && random_.oneIn(4)) attributes.push_back({"allowzero", int64_t{1}});
  return b_.create(Reshape, {x, b_.concat(parts, 0)}, attributes);
}

Value* Grower::changeUnitAxes(Value* x) {
  const size_t rank = *x->rank();
  const auto unit = std::ranges::find(*x->shape(), Dim(1));
  if (unit != x->shape()->end() && random_.oneIn(2)) {
    return random_.oneIn(4) ? b_.create(Squeeze, {x})
                            : b_.squeeze(x, {withRandomSign(unit - x->shape()->begin(), rank)});
  }
  if (random_.oneIn(3)) return b_.create(Flatten, {x}, {{"axis", random_.between(0, rank)}});
  return b_.unsqueeze(x, {withRandomSign(random_.between(0, rank), rank + 1)});
}

Value* Grower::slice(Value* x) {
  const int64_t axis = axisOf(x);
  const int64_t start = random_.among<int64_t>({0, 0, 0, 1, 2, -1, -2, -9, 9});
  const int64_t end = random_.among<int64_t>({kEnd, kEnd, 1, 2, 3, 4, -1, 0, -kEnd, 9});
  if (b_.opset() < 10) return b_.slice(x, {start}, {end}, {axis});
  if (random_.oneIn(4)) {
    Value* bound =
        b_.create(Sub, {dimension(x, random_.below(*x->rank())), b_.list({random_.between(0, 2)})});
    return random_.oneIn(2) ? b_.create(Slice, {x, b_.list({start}), bound, b_.list({axis})})
                            : b_.create(Slice, {x, bound, b_.list({end}), b_.list({axis})});
  }
  return b_.slice(x, {start}, {end}, {axis},
                  random_.oneIn(3) ? Ints{random_.among({1, 2, -1, -2})} : Ints());
}

Value* Grower::concat(Value* x) {
  Values parts{x};
  for (int64_t extra = random_.between(0, 2); extra > 0; --extra) {
    Value* other = random_.among(pool_);
    parts.insert(parts.begin() + random_.between(0, 1),
                 other->dtype() == x->dtype() && other->rank() == x->rank() ? other : x);
  }
  return b_.create(Concat, parts, {{"axis", axisOf(x)}});
}

Value* Grower::split(Value* x) {
  const int64_t axis = axisOf(x);
  const int64_t size = dimensionOf(x, axis).constant().value_or(0);
  if (size < 2) return x;
  const int64_t cut = random_.between(1, size - 1);
  Values parts;
  if (random_.oneIn(2)) {
    parts = {b_.slice(x, {0}, {cut}, {axis}),
             b_.slice(x, {cut + random_.among({0, 0, 1})}, {kEnd}, {axis})};
  } else {
    const Node& node = b_.split(x, axis, {cut, size - cut});
    parts = {node.output(0), node.output(1)};
  }
  if (random_.oneIn(3)) std::swap(parts[0], parts[1]);
  pool_.push_back(parts[0]);
  return random_.oneIn(2) ? b_.concat(parts, axis) : parts[1];
}

Value* Grower::gather(Value* x) {
  const Ints indices = random_.among<Ints>({{0}, {0}, {-1}, {1}, {0, 1}, {1, 0}, {0, 1, 2}});
  const Ints dims = indices.size() == 1 && random_.oneIn(2) ? Ints() : Ints{std::ssize(indices)};
  return b_.create(Gather, {x, b_.constant(Tensor::fromInts(DType::Int64, dims, indices))},
                   {{"axis", axisOf(x)}});
}

Value* Grower::expand(Value* x) {
  if (!b_.has(Expand)) return x;
  if (random_.oneIn(2))
    return b_.create(Expand, {x, b_.create(Shape, {partnerFor(x, x->dtype())})});
  Ints target(*x->rank() + random_.between(0, 1), 1);
  if (!target.empty()) target[random_.below(target.size())] = random_.between(1, 3);
  return b_.create(random_.oneIn(4) ? Tile : Expand, {x, b_.list(target)});
}

Value* Grower::pad(Value* x) {
  const size_t rank = *x->rank();
  Ints pads(2 * rank);
  for (size_t i = 0; i < pads.size(); ++i)
    pads[i] = i % rank + 2 >= rank ? random_.among({0, 0, 1, 2}) : 0;
  if (b_.opset() < 11) return b_.create(Pad, {x}, {{"pads", pads}});
  return b_.create(
      Pad, {x, b_.list(pads),
            random_.oneIn(3) && isFloat(x->dtype()) ? b_.scalar(x->dtype(), random_.special())
                                                    : nullptr});
}

Value* Grower::reduce(Value* x) {
  if (x->dtype() == DType::Bool) return x;
  const Op op = isFloat(x->dtype()) ? random_.among({ReduceSum, ReduceMean, ReduceMax})
                                    : random_.among({ReduceSum, ReduceProd});
  return b_.reduce(op, x, random_.oneIn(5) ? Ints() : Ints{axisOf(x)}, random_.oneIn(2));
}

Value* Grower::multiply(Value* x) {
  const std::optional<int64_t> inner = dimensionOf(x, -1).constant();
  if (!isFloat(x->dtype()) || !inner) return x;
  const int64_t columns = random_.between(1, 4);
  if (x->rank() != 2 || random_.oneIn(2)) {
    return b_.create(
        MatMul, {x, b_.constant(random_.tensor(
                        x->dtype(), random_.oneIn(8) ? Ints{*inner} : Ints{*inner, columns}))});
  }
  return b_.create(Gemm,
                   {x, b_.constant(random_.tensor(x->dtype(), {columns, *inner})),
                    b_.constant(random_.tensor(x->dtype(), {columns}))},
                   {{"transB", int64_t{1}},
                    {"alpha", random_.among({1.0F, 0.5F})},
                    {"beta", random_.among({1.0F, 2.0F})}});
}

Value* Grower::slideWindow(Value* x) {
  const int64_t channels = dimensionOf(x, 1).constant().value_or(0);
  if (x->dtype() != DType::Float || x->rank() < 3 || x->rank() > 4 || channels == 0) return x;
  const size_t spatial = *x->rank() - 2;
  const Op op =
      random_.among({Conv, Conv, ConvTranspose, MaxPool, AveragePool, BatchNormalization});
  const auto weights = [&](const Ints& dims) {
    return b_.constant(random_.tensor(DType::Float, dims));
  };
  if (op == BatchNormalization) {
    return b_.create(op, {x, weights({channels}), weights({channels}), weights({channels}),
                          b_.create(Exp, {weights({channels})})});
  }
  Ints kernel(spatial, random_.between(1, 3));
  Attributes attributes{{"kernel_shape", kernel},
                        {"strides", Ints(spatial, random_.between(1, 2))}};
  if (random_.oneIn(4)) {
    attributes.push_back(
        {"auto_pad", std::string(random_.among({"VALID", "SAME_UPPER", "SAME_LOWER"}))});
  } else if (random_.oneIn(2)) {
    attributes.push_back({"pads", Ints(2 * spatial, random_.below(kernel[0]))});
  }
  if (op == MaxPool || op == AveragePool) {
    if (b_.opset() >= 10 && random_.oneIn(3)) attributes.push_back({"ceil_mode", int64_t{1}});
    return b_.create(op, {x}, attributes);
  }
  const int64_t groups = random_.oneIn(3) ? channels : 1;
  attributes.push_back({"group", groups});
  kernel.insert(kernel.begin(), {channels, channels / groups});
  return b_.create(op, {x, weights(kernel), random_.oneIn(2) ? weights({channels}) : nullptr},
                   attributes);
}

/// Turns dimensions into data, which shows any error in the inferred shapes.
Value* Grower::measure(Value* x) {
  if (random_.oneIn(2)) return b_.create(random_.among({Shape, Shape, Size}), {x});
  if (random_.oneIn(3) && b_.has(ConstantOfShape)) {
    return b_.create(ConstantOfShape, {b_.create(Shape, {x})},
                     {{"value", random_.tensor(random_.among({DType::Float, DType::Bool}), {1})}});
  }
  Value* size = dimension(x, random_.below(*x->rank()));
  if (random_.oneIn(2) && b_.has(Range)) {
    return b_.create(Range, {b_.scalar(DType::Int64, random_.between(0, 2)), b_.squeeze(size, {0}),
                             b_.scalar(DType::Int64, random_.among({1, 1, 2, -1}))});
  }
  Value* shifted = b_.create(Sub, {size, b_.list({random_.between(0, 3)})});
  return b_.create(b_.has(Mod) ? random_.among({Div, Mod, Mul}) : Div,
                   {shifted, b_.list({random_.among({2, 3, -2})})});
}

}  // namespace onnxopt::testing
