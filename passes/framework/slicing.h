#pragma once

#include <span>

#include "ir/builder/builder.h"
#include "ir/ops/operands.h"

namespace onnxopt {

/// One Slice for all `ranges`, whose bounds must be constant. With no range, it is `x` itself.
Value* sliceByRanges(Builder& builder, Value* x, std::span<const SliceRange> ranges);

}  // namespace onnxopt
