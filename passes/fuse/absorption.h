#pragma once

#include "passes/fuse/affine.h"

namespace onnxopt {
class Rewriter;
}  // namespace onnxopt

namespace onnxopt::fuse {

/// Gives `affine` of `x` without adding a node, by changing constants that `x` is computed from.
/// The caller then removes `reader`, which must be the only reader of `x`.
///
/// It searches a few dozen nodes upstream for constants to which `x` is proportional, passing only
/// values that nothing else reads. Null if there are none, and then nothing has been created.
Value* absorbAffine(Value* x, const Affine& affine, Node& reader, Rewriter& rewriter);

}  // namespace onnxopt::fuse
