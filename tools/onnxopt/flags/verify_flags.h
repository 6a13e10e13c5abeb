#pragma once

#include <memory>

#include "ir/model.h"
#include "tools/onnxopt/flags/command_line.h"

namespace onnxopt::cli {

/// A number of threads or processes. Throws UsageError.
unsigned parseThreads(Text text);

FlagGroup benchFlags();
FlagGroup tuneFlags();

/// A copy of `model` with the sizes that --input-shape and --set-dim give its generated samples.
/// Throws UsageError.
std::unique_ptr<Model> sizedForSamples(const Model& model, const Request& request);

}  // namespace onnxopt::cli
