#pragma once

#include "ir/model.h"
#include "tests/random/random.h"

namespace onnxopt::testing {

/// Gives a model that has only inputs a few random nodes, and outputs.
void growFromInputs(Model& model, Random& random);

/// Makes `count` small changes, which may leave the model invalid.
void mutate(Model& model, Random& random, int64_t count);

}  // namespace onnxopt::testing
