#pragma once

#include "ir/model.h"
#include "passes/framework/options.h"

namespace onnxopt {

/// What `choice` lets saving tell of the shapes that inference derived for `model`.
ShapeDetail shapeDetailFor(const Model& model, ValueInfo choice);

}  // namespace onnxopt
