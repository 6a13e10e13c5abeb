#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/model.h"
#include "ir/ops/training_ops.h"

// A padding marker is a com.microsoft PythonOp, as ONNX Runtime's training exporter writes it. Its
// last output is its input, unchanged. Before that comes a context, except in the models that
// ORTModule caches, which it saves before adding one.

namespace onnxopt::padding {

/// A mask input that the model has, though the user named only a pad id.
struct ConfirmingMask {
  std::string name;
  /// Whether it is 1 at padding, and not 0.
  bool isInverted = false;
};

/// What tells padding from real tokens.
struct PaddingSource {
  std::optional<int64_t> padId = {};
  /// The graph input that is zero at padding, or empty. It goes before `padId`.
  std::string mask = {};
  /// If present, a token with the pad id is padding only where this mask agrees.
  std::optional<ConfirmingMask> confirmingMask = {};

  bool isKnown() const { return padId || !mask.empty(); }
};

/// The output that repeats the marker's input. It may be null.
inline Value* markedValueOf(const Node& marker) { return marker.outputs().back(); }

/// Whether `marker` has a context that some node reads.
bool isContextRead(const Node& marker);

/// The markers in the model's graphs and functions, in their order.
std::vector<const Node*> findPaddingMarkers(const Model& model);

/// Whether `marker` stands on an embedding's result, rather than on ids or labels.
bool followsEmbedding(const Node& marker);

/// What `marker` itself says about padding.
PaddingSource sourceIn(const Node& marker);

/// Puts a marker that carries `source` in front of operand `index` of `reader`.
void insertPaddingMarker(Node& reader, size_t index, const PaddingSource& source);

/// Removes the markers, with the opset imports that only they needed, and returns how many went.
/// One whose context is read has to stay, but nothing reads its tensor any more.
size_t removePaddingMarkers(Model& model);

/// Removes the imports of `domain` from the model and its functions, where no node needs them.
void dropUnusedImports(Model& model, std::string_view domain);

}  // namespace onnxopt::padding
