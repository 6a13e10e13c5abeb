#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/node_hash_map.h>

#include <optional>
#include <vector>

#include "ir/graph.h"

namespace onnxopt::surgery {

/// What each dimension of the main graph was while a picture's size was fixed, beside what it is
/// now that the size is free. A dimension that differs between the two is called resized.
class PictureSizes {
 public:
  /// Keeps the present types and contents as the old ones.
  explicit PictureSizes(const Graph& graph);

  /// Call it in the order of the graph, once `value` has its new type.
  void noteNewType(const Value& value);
  /// For a value that takes another's place, or whose old shape inference did not find.
  void setOldShape(const Value& value, std::optional<Dims> shape) {
    old_[&value].shape = std::move(shape);
  }

  /// Null if the rank was unknown.
  const Dims* oldShapeOf(const Value& value) const;
  bool isResized(const Value& value, size_t axis) const;
  bool isResized(const Value& value) const;
  /// Whether the elements of a list of sizes are what they were.
  bool hasOldContents(const Value& list) const;

  /// The new shape for the result of a reshape. Absent if the picture's axes cannot be followed.
  std::optional<Dims> shapeAfterReshape(const Value& operand, const Value& result);

  /// The new shape for `operand` after a Resize or an Expand that gave it the shape `old`: that of
  /// the latest feature map that was as large, or else the same multiple of the operand's.
  Dims shapeAfterScaling(const Value& operand, const Dims& old) const;

 private:
  /// A resized index within an axis that may count other things too, such as H in [C, H * W].
  struct Factor {
    /// The product of the old sizes inside it.
    Dim oldStep;
    int64_t oldSize;
    Dim size;

    bool operator==(const Factor&) const = default;
  };
  using Factors = std::vector<Factor>;
  struct OldValue {
    std::optional<Dims> shape;
    std::optional<Dims> contents;
  };

  Factors factorsOf(const Value& value, size_t axis) const;
  bool wasAsLargeAs(const Value& map, const Dims& old, const std::vector<bool>& isSpatial) const;

  absl::node_hash_map<const Value*, OldValue> old_;
  /// By the new dimension that a reshape merged them into. Empty if reshapes did so in two ways.
  absl::flat_hash_map<Dim, Factors> merged_;
  /// The values with a resized axis, less those that are shaped like the one before.
  std::vector<const Value*> featureMaps_;
};

}  // namespace onnxopt::surgery
