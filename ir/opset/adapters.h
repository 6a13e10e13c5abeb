#pragma once

#include <cstdint>
#include <string_view>

#include "ir/model.h"

// The conversions that libonnx's converter gets wrong, and the edits that all conversions share.

namespace onnxopt::io {

struct OpsetChange {
  int64_t from;
  int64_t to;

  /// Whether what changed in opset `version` lies on the way, up or down.
  bool crosses(int64_t version) const { return (from < version) != (to < version); }
};

/// Converts `node` and returns true, unless that can be left to libonnx. Throws Error where
/// neither can do it.
bool adaptNode(Node& node, OpsetChange change);

[[noreturn]] void refuseConversion(const Node& node, OpsetChange change, std::string_view reason);

/// The tensor of a constant or of a Constant node, or null.
TensorPtr tensorOf(const Value* value);

/// A Constant node in front of `reader`. Unlike a constant, it may stand in a function.
Value* constantFor(Node& reader, TensorPtr tensor);

/// Gives `node` another operator, operands and attributes. Its name and results carry over.
void respell(Node& node, std::string_view type, const Values& inputs, Attributes attributes);

}  // namespace onnxopt::io
