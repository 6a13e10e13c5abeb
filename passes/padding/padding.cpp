#include "passes/padding/padding.h"

namespace onnxopt {

size_t markPadding(PassContext& /*context*/) { return 0; }
size_t eliminatePadding(PassContext& /*context*/) { return 0; }
bool hasPaddingMarker(const Model& /*model*/) { return false; }

}  // namespace onnxopt
