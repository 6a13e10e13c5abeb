#pragma once

#include <span>

#include "ir/io/samples/samples.h"
#include "passes/precision/converter.h"

namespace onnxopt::precision {

/// Holds the most sensitive layers, until converting the rest leaves each output's relative error
/// on `samples` at most `bound`. Reports which, and their cost. Throws Error if the model does not
/// run.
void holdSensitiveLayers(Model& model, Converter& converter, std::span<const NamedTensors> samples,
                         double bound, Holds& holds, PassReport& report, const Progress& progress);

}  // namespace onnxopt::precision
