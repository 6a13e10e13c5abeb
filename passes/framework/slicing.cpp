#include "passes/framework/slicing.h"

#include <algorithm>

namespace onnxopt {

Value* sliceByRanges(Builder& builder, Value* x, std::span<const SliceRange> ranges) {
  Ints starts;
  Ints ends;
  Ints axes;
  Ints steps;
  for (const SliceRange& range : ranges) {
    starts.push_back(range.start.offset());
    ends.push_back(range.end.offset());
    axes.push_back(static_cast<int64_t>(range.axis));
    steps.push_back(range.step);
  }
  if (std::ranges::count(steps, 1) == std::ssize(steps)) steps.clear();
  return ranges.empty() ? x : builder.slice(x, starts, ends, axes, steps);
}

}  // namespace onnxopt
