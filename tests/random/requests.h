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

/// As --avoid-ops does, with an operator that the model has or with many that it lacks. Returns
/// whether the passes may refuse that.
bool avoidSomeOperators(const Model& model, PassOptions& options, Random& random);

}  // namespace onnxopt::testing
