#include "ir/ops/operands.h"
#include "passes/lower/decompositions.h"

namespace onnxopt::lower {
namespace {

/// Where the centers of `count` pixels lie between -1 and 1.
Value* pixelCoordinates(Value* count, bool alignsCorners, DType dtype, Decomposer& builder) {
  Value* size = builder.cast(count, dtype);
  Value* one = builder.like(size, 1);
  Value* twice = builder.mul(builder.cast(builder.iota(count), dtype), builder.like(size, 2));
  if (!alignsCorners) return builder.sub(builder.div(builder.add(twice, one), size), one);
  // ONNX Runtime puts a single pixel at 1.
  Value* gaps = builder.sub(size, one);
  return builder.where(builder.less(gaps, one), one, builder.sub(builder.div(twice, gaps), one));
}

/// A row or a column that GridSample reads for each point.
struct Tap {
  /// 0 where it is not inside the picture.
  Value* index;
  Value* isInside;
  /// Null for 1.
  Value* weight;
};

/// The taps along `axis` of the picture, each of the shape [batch, 1, rows, columns] of the grid.
std::vector<Tap> tapsAlong(const Node& node, int64_t axis, Decomposer& builder) {
  Value* grid = builder.unsqueeze(builder.gather(node.input(1), builder.integer(3 - axis), 3), {1});
  Value* zero = builder.like(grid, 0);
  Value* one = builder.like(grid, 1);
  Value* two = builder.like(grid, 2);
  Value* size = builder.cast(builder.sizeOf(node.input(0), axis), grid->dtype());
  Value* last = builder.sub(size, one);
  Value* shifted = builder.add(grid, one);
  Value* position = node.intAttribute("align_corners", 0) != 0
                        ? builder.mul(builder.div(shifted, two), last)
                        : builder.div(builder.sub(builder.mul(shifted, size), one), two);
  if (node.stringAttribute("padding_mode", "zeros") == "border")
    position = builder.create(Op::Min, {builder.create(Op::Max, {position, zero}), last});
  const auto tapAt = [&](Value* whole, Value* weight) {
    Value* isInside = builder.create(
        Op::And, {builder.less(builder.like(grid, -1), whole), builder.less(whole, size)});
    return Tap{builder.cast(builder.where(isInside, whole, zero), DType::Int64), isInside, weight};
  };
  if (node.stringAttribute("mode", "") == "nearest")
    return {tapAt(builder.create(Op::Round, {position}), nullptr)};
  Value* before = builder.create(Op::Floor, {position});
  Value* fraction = builder.sub(position, before);
  return {tapAt(before, builder.sub(one, fraction)), tapAt(builder.add(before, one), fraction)};
}

}  // namespace

// ONNX's body squeezes without axes, which loses a batch of 1.
Values decomposeAffineGrid(const Node& node, Decomposer& builder) {
  Value* theta = node.input(0);
  const int64_t axes = dimensionOf(theta, 1).constant().value_or(
      dimensionOf(node.input(1), 0).constant().value_or(0) - 2);
  if ((axes != 2 && axes != 3) || !isFloat(theta->dtype())) return {};
  const bool alignsCorners = node.intAttribute("align_corners", 0) != 0;
  Value* matrices = builder.unsqueeze(theta, axes == 2 ? Ints{1, 2} : Ints{1, 2, 3});
  const auto column = [&](int64_t index) {
    return builder.gather(matrices, builder.integer(index), axes + 2);
  };
  Value* grid = column(axes);
  // The first column belongs to the last axis of the picture.
  Ints laterAxes;
  for (int64_t index = 0; index < axes; ++index) {
    Value* count = builder.gather(node.input(1), builder.integer(axes + 1 - index));
    Value* coordinates = pixelCoordinates(count, alignsCorners, theta->dtype(), builder);
    laterAxes.push_back(index + 1);
    grid = builder.add(grid, builder.mul(builder.unsqueeze(coordinates, laterAxes), column(index)));
  }
  return {grid};
}

// With the pixels in one axis and the points in one, each neighbor is a GatherElements.
Values decomposeGridSample(const Node& node, Decomposer& builder) {
  Value* x = node.input(0);
  if (x->rank() != 4 || !isFloat(x->dtype()) || node.input(1)->dtype() != x->dtype() ||
      node.stringAttribute("mode", "").ends_with("cubic") ||
      node.stringAttribute("padding_mode", "") == "reflection") {
    return {};
  }
  Value* planes = builder.dimensions(x, 0, 2);
  Value* width = builder.dimensions(x, 3, 4);
  Value* area = builder.mul(builder.dimensions(x, 2, 3), width);
  Value* pixels = builder.reshapeTo(x, builder.concat({planes, area}, 0));
  Value* shape = builder.concat({planes, builder.dimensions(node.input(1), 1, 3)}, 0);
  Value* points =
      builder.mul(builder.dimensions(node.input(1), 1, 2), builder.dimensions(node.input(1), 2, 3));
  Value* flatShape = builder.concat({planes, points}, 0);
  const std::vector<Tap> columns = tapsAlong(node, 3, builder);
  Value* sum = nullptr;
  for (const Tap& row : tapsAlong(node, 2, builder)) {
    for (const Tap& column : columns) {
      Value* index = builder.add(builder.mul(row.index, width), column.index);
      index = builder.reshapeTo(builder.create(Op::Expand, {index, shape}), flatShape);
      Value* read = builder.create(Op::GatherElements, {pixels, index}, {{"axis", int64_t{2}}});
      Value* term = builder.where(builder.create(Op::And, {row.isInside, column.isInside}),
                                  builder.reshapeTo(read, shape), builder.like(x, 0));
      if (row.weight != nullptr) term = builder.mul(term, builder.mul(row.weight, column.weight));
      sum = sum != nullptr ? builder.add(sum, term) : term;
    }
  }
  return {sum};
}

}  // namespace onnxopt::lower
