#pragma once

#include <map>
#include <optional>
#include <string>

#include "ir/model.h"

namespace onnxopt::measure {

/// What an output is read for, as far as that decides what counts as an error.
struct OutputKind {
  /// Users read the differences along its last axis, and not their common offset.
  bool holdsLogits = false;
  /// The axis along which it lists what TopK, NonMaxSuppression or a threshold has selected.
  std::optional<size_t> selectionAxis = {};
  /// Whether it is a part of a KV cache, which only the model reads.
  bool isCache = false;
};

/// Whether an output's name says that it holds logits.
bool isNamedLogits(std::string_view name);

/// By the name of each output of a sorted model.
std::map<std::string, OutputKind> outputKindsOf(const Model& model);

}  // namespace onnxopt::measure
