#include "passes/fuse/split_parts.h"

#include "ir/ops/operands.h"
#include "passes/consumers/quantized_groups.h"

namespace onnxopt::fuse {

std::optional<Parts> partsOf(Node& split) {
  if (split.outputCount() < 2 || split.outputCount() > kMostParts) return std::nullopt;
  const auto axis = axisOf(split);
  if (!axis || isInQuantizedGroup(split)) return std::nullopt;
  Parts parts{split, *axis};
  for (const Value* output : split.outputs()) {
    parts.sizes.push_back(dimensionOf(output, *axis).constant().value_or(0));
    if (parts.sizes.back() <= 0) return std::nullopt;
    parts.readers.push_back(soleReader(output));
  }
  return parts;
}

Node& splitAgain(const Parts& parts, Value* whole, size_t axis, const Ints& sizes,
                 Builder& builder) {
  Node& split = builder.split(whole, axis, sizes);
  split.name = parts.split.name;
  split.extras = parts.split.extras;
  return split;
}

}  // namespace onnxopt::fuse
