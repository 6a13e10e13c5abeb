#pragma once

#include "passes/framework/options.h"
#include "tests/random/random.h"
#include "tests/random/runs.h"

// The requests that change what a model takes or gives, and with that the runs that judge it.

namespace onnxopt::testing {

/// As --free-dim does. Adds runs with twice the size. A model that is refused stays as it is.
void freeSomeAxis(std::unique_ptr<Model>& model, std::vector<Run>& runs, Random& random);

/// As --slice-output does. Indexes the expected outputs as NumPy would. It needs inferred types.
void sliceSomeOutput(const Model& model, PassOptions& options, std::vector<Run>& runs,
                     Random& random);

}  // namespace onnxopt::testing
