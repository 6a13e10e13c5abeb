#pragma once

#include "passes/pass.h"

namespace onnxopt {

size_t markPadding(PassContext& context);
size_t eliminatePadding(PassContext& context);
bool hasPaddingMarker(const Model& model);

}  // namespace onnxopt
