#pragma once

#include <span>
#include <string>
#include <vector>

#include "ir/model.h"

// Freeing an axis along which a window slides: the height or the width of a picture, or the length
// of a sound. Unlike the rows of a batch, its positions do not stay apart.

namespace onnxopt::surgery {

struct PictureAxis {
  Value* input;
  size_t axis;
  /// The name that it gets.
  std::string name;
};

/// Whether a convolution, a pool or a Resize works along that axis of `input`. Types must have been
/// inferred.
bool isPictureAxis(const Value& input, size_t axis);

/// Declares `axes` dynamic, and repairs the sizes that are hard-coded. Types must have been
/// inferred, and are stale afterwards. Adds to `notes`. Throws Error, which names the node, and the
/// constant if one is tied to the old size.
void freePictureAxes(Model& model, std::span<const PictureAxis> axes,
                     std::vector<std::string>& notes);

}  // namespace onnxopt::surgery
