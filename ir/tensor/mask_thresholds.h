#pragma once

// From which magnitude on a number counts as a mask. The thresholds differ because being wrong
// costs each user something else. BERT's first implementation masks with -10,000, and later ones
// with -1e9, the lowest float or -infinity.

namespace onnxopt {

/// A Mul or a Where with such a constant may build a mask, and so is examined for float16 overflow.
/// It is the lowest, as a false alarm only keeps a node in float.
inline constexpr float kSmallestMask = 1000;

/// Comparisons take such an element for a mask or a sentinel, and not for a measure of the others.
/// It is below BERT's mask with any ordinary score added.
inline constexpr double kHugeMagnitude = 4096;

/// A score up to this gets no weight from Softmax, so padding elimination may leave out its key.
inline constexpr double kHighestHidingScore = -1e4;

/// Such a constant stands for infinity, and is clamped to fit float16. It is the highest, as
/// clamping an ordinary number would change the result.
inline constexpr float kSmallestClampedMask = 1e7;

}  // namespace onnxopt
