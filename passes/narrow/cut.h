#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/builder/builder.h"
#include "ir/ops/axis_flow.h"

namespace onnxopt::narrow {

/// A choice of indices along one axis, which can be applied to any tensor that has that axis.
class Cut {
 public:
  /// Constant bounds, as Slice reads them.
  struct Bounds {
    int64_t start;
    int64_t end;
    int64_t step = 1;

    bool operator==(const Bounds&) const = default;
  };

  /// `wide` must have a shape.
  Cut(const Value* wide, size_t axis, Bounds bounds);

  /// The cuts that a Slice or Gather would make of `wide`, as far as they leave much out.
  static std::vector<Cut> madeBy(const Node& reader, const Value* wide);

  size_t axis() const { return axis_; }
  /// How many indices there are to choose from.
  Dim extent() const { return extent_; }
  /// An estimate, where the sizes are not constant.
  double keptShare() const;
  /// Whether it takes just the first or just the last index, which an axis of size 1 has too.
  bool takesAnEnd() const;

  /// Whether the chosen indices are all that `part` of `x` counts.
  bool fillsAxis(const Value* x, AxisPart part) const;
  /// Whether one node can cut `part` of `x`, where a reshape has merged it with other indices.
  bool reachesInto(const Value* x, AxisPart part) const;
  /// The shape that is left of `x`. A dimension may be unknown.
  Dims shapeAfter(const Value* x, AxisPart part) const;

  /// Keeps the rank. `part` must be a whole axis, or one that it reachesInto.
  Value* apply(Builder& builder, Value* x, AxisPart part) const;
  /// What the reader gives, from its operand after this cut.
  Value* finish(Builder& builder, Value* narrow) const;
  /// Whether finish creates a node.
  bool leavesWork() const;

 private:
  Cut(const Node& reader, size_t axis, Dim extent, Dim count)
      : reader_(&reader), axis_(axis), extent_(extent), count_(count) {}

  static std::vector<Cut> madeBySlice(const Node& slice, const Value* wide);
  static std::vector<Cut> madeByGather(const Node& gather, const Value* wide);
  /// Whether it may leave nothing of an axis that is not empty. Kernels that never met an empty
  /// tensor would then have to take one, and many cannot.
  bool mayTakeNothing() const;

  /// Null for a cut that no node makes yet.
  const Node* reader_ = nullptr;
  /// Absent where the reader's operands say what is chosen.
  std::optional<Bounds> bounds_;
  size_t axis_;
  Dim extent_;
  Dim count_;
};

}  // namespace onnxopt::narrow
