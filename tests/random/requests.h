#pragma once

#include <memory>

#include "ir/io/samples/samples.h"
#include "ir/model.h"
#include "passes/framework/options.h"
#include "tests/random/random.h"

// What a user might ask for besides the default passes.

namespace onnxopt::testing {

PassOptions chooseOptions(const Model& model, Random& random);
bool marksPadding(const PassOptions& options);

/// As --input-shape does, for each input.
void fixShapes(Model& model, const NamedTensors& feed);

/// As --keep-nodes does.
void pinSomeNodes(Model& model, Random& random);

/// As --opset does. A model that is refused stays as it is.
void convertToSomeOpset(std::unique_ptr<Model>& model, Random& random);

}  // namespace onnxopt::testing
