#pragma once

#include "ir/model.h"

// Getting a model, as it was exported, to where inference sees its shapes.

namespace onnxopt::surgery {

/// Inlines functions and infers types. Values keep their names.
void inlineAndInfer(Model& model);

/// Also folds constants, and removes dead code and branches that are never taken. Unlike the other
/// passes, these leave each axis where the exporter put it.
void foldAndInfer(Model& model);

}  // namespace onnxopt::surgery
