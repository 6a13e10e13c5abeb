#include "passes/narrow/cut.h"

#include <algorithm>
#include <limits>

#include "ir/ops/flops.h"
#include "ir/ops/operands.h"
#include "passes/framework/resizing.h"
#include "passes/framework/slicing.h"

namespace onnxopt::narrow {
namespace {

/// A cut that keeps more saves too little to be sure of a gain.
constexpr double kLargestKeptShare = 0.75;
constexpr int64_t kPastAnyEnd = std::numeric_limits<int32_t>::max();

bool hasConstantBounds(const SliceRange& range) {
  return range.start.isConstant() && range.end.isConstant();
}

}  // namespace

Cut::Cut(const Value* wide, size_t axis, Bounds bounds)
    : bounds_(bounds),
      axis_(axis),
      extent_((*wide->shape())[axis]),
      count_(extentOf({axis, bounds.start, bounds.end, bounds.step}, extent_).count) {}

std::vector<Cut> Cut::madeBy(const Node& reader, const Value* wide) {
  if (!wide->rank() || wide->rank() != reader.input(0)->rank()) return {};
  std::vector<Cut> cuts =
      reader.is(Op::Slice) ? madeBySlice(reader, wide) : madeByGather(reader, wide);
  std::erase_if(cuts, [](const Cut& cut) {
    return cut.keptShare() > kLargestKeptShare || cut.mayTakeNothing();
  });
  return cuts;
}

std::vector<Cut> Cut::madeBySlice(const Node& slice, const Value* wide) {
  const auto ranges = rangesOf(slice);
  if (!ranges) return {};
  std::vector<Cut> cuts;
  if (std::ranges::all_of(*ranges, hasConstantBounds)) {
    for (const SliceRange& range : *ranges) {
      cuts.emplace_back(wide, range.axis,
                        Bounds{range.start.offset(), range.end.offset(), range.step});
      cuts.back().reader_ = &slice;
    }
  } else if (ranges->size() == 1) {
    const SliceRange& range = ranges->front();
    const Dim extent = (*wide->shape())[range.axis];
    cuts.push_back(Cut(slice, range.axis, extent, extentOf(range, extent).count));
  }
  return cuts;
}

std::vector<Cut> Cut::madeByGather(const Node& gather, const Value* wide) {
  const auto axis = axisOf(gather);
  // Indices may repeat, so an unknown number of them could be more than the axis has.
  const auto indices = staticShapeOf(gather.input(1));
  if (!axis || !indices || indices->size() > 1) return {};
  const Dim count = indices->empty() ? 1 : indices->front();
  const Dim extent = (*wide->shape())[*axis];
  // So could a fixed number, where the data decides the size of the axis.
  if (count != 1 && !extent.isConstant() && !extent.isNamed()) return {};
  return {Cut(gather, *axis, extent, count)};
}

double Cut::keptShare() const {
  if (!count_.isKnown() || !extent_.isKnown() || count_ == 0) return 1;
  return std::max(count_.estimate(kAssumedDimension), 1.0) /
         std::max(extent_.estimate(kAssumedDimension), 1.0);
}

bool Cut::mayTakeNothing() const {
  if (count_.isPositive() || zeroImpliesZero(count_, extent_)) return false;
  if (!bounds_ || bounds_->step < 0) return true;
  const auto [start, end, step] = *bounds_;
  const bool holdsAnEnd = (start == 0 && end > 0) || (start < 0 && end >= kPastAnyEnd);
  return !holdsAnEnd;
}

bool Cut::takesAnEnd() const {
  if (bounds_) {
    return bounds_ == Bounds{0, 1} ||
           (bounds_->start == -1 && bounds_->end >= kPastAnyEnd && bounds_->step == 1);
  }
  const auto index = reader_->is(Op::Gather) ? intOf(reader_->input(1)) : std::nullopt;
  return index == 0 || index == -1;
}

bool Cut::fillsAxis(const Value* x, AxisPart part) const {
  return part.step == 1 && (*x->shape())[part.axis] == extent_;
}

bool Cut::reachesInto(const Value* x, AxisPart part) const {
  // A run of the outermost index is a run of the merged one.
  const Dim size = (*x->shape())[part.axis];
  return bounds_ && bounds_->step == 1 && size.isConstant() && extent_.isConstant() &&
         size == part.step * extent_;
}

Dims Cut::shapeAfter(const Value* x, AxisPart part) const {
  return resizedShape(*x, part.axis, extent_, count_);
}

Value* Cut::apply(Builder& builder, Value* x, AxisPart part) const {
  if (bounds_) {
    SliceRange range{part.axis, bounds_->start, bounds_->end, bounds_->step};
    if (part.step != 1) {
      range.start = extentOf(range, extent_).first * part.step;
      range.end = range.start + count_ * part.step;
    }
    return sliceByRanges(builder, x, {&range, 1});
  }
  Values inputs = reader_->inputs();
  inputs[0] = x;
  if (reader_->is(Op::Gather) && inputs[1]->rank() == 0) {
    const auto index = intOf(inputs[1]);
    inputs[1] = index ? builder.list({*index}) : builder.unsqueeze(inputs[1], {0});
  }
  AxisRenaming renaming{AxisMap(*reader_->input(0)->rank(), kNoAxis), *x->rank()};
  renaming.newAxes[axis_] = static_cast<int64_t>(part.axis);
  return builder.rebuild(*reader_, inputs, renaming).output();
}

bool Cut::leavesWork() const {
  if (reader_ == nullptr) return false;
  return reader_->is(Op::Gather) ? reader_->input(1)->rank() == 0 : rangesOf(*reader_)->size() > 1;
}

Value* Cut::finish(Builder& builder, Value* narrow) const {
  if (!leavesWork()) return narrow;
  if (reader_->is(Op::Gather)) return builder.squeeze(narrow, {static_cast<int64_t>(axis_)});
  std::vector<SliceRange> others = *rangesOf(*reader_);
  std::erase_if(others, [&](const SliceRange& range) { return range.axis == axis_; });
  return sliceByRanges(builder, narrow, others);
}

}  // namespace onnxopt::narrow
