#pragma once

#include <optional>
#include <span>

#include "ir/node.h"

namespace onnxopt::prepack {

/// How an operator would rather have a constant operand stored.
struct Layout {
  /// Empty to leave the axes as they are.
  Ints permutation = {};
  /// What to multiply the elements by.
  float factor = 1;
  /// The attribute that asks for this work at run time, and goes once it is done.
  std::string_view attribute = {};

  bool operator==(const Layout&) const = default;
};

/// The layout that an operator prefers for one operand. The table is in preferred_layouts.cpp.
///
/// MatMul, the convolutions, the recurrences and their quantized forms need no line. They have no
/// attribute that rearranges a weight, so it is packed once nothing stands between them and it.
struct PreferredLayout {
  Op op;
  size_t operand;
  /// Absent if the operand is as the node wants it.
  std::optional<Layout> (*layoutFor)(const Node&);
};

std::span<const PreferredLayout> preferredLayouts();

}  // namespace onnxopt::prepack
