#pragma once

#include "ir/model.h"
#include "passes/framework/options.h"

// A converted model says so in its metadata. What it has left in float is there for a reason that a
// later run cannot see, such as other samples or --keep-precision.

namespace onnxopt::precision {

/// The precision that `model` was last converted to.
std::optional<Precision> stampOf(const Model& model);
void stamp(Model& model, Precision type);

/// As --precision spells it.
std::string_view spellingOf(Precision type);

}  // namespace onnxopt::precision
