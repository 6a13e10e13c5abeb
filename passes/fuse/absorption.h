#pragma once

#include "passes/fuse/affine.h"

namespace onnxopt {
class Rewriter;
}  // namespace onnxopt

namespace onnxopt::fuse {

/// Folds `affine` into the constants that `x` is computed from: for Relu(Conv(a, w)) * 2 it builds
/// Relu(Conv(a, w * 2)) and returns that. `reader` must be the only reader of `x`, and the caller
/// replaces it with the result.
///
/// The search goes a few dozen nodes upstream, through values that nothing else reads. Null if it
/// finds no such constants, and then nothing has been created.
Value* absorbAffine(Value* x, const Affine& affine, Node& reader, Rewriter& rewriter);

}  // namespace onnxopt::fuse
