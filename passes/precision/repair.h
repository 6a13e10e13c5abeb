#pragma once

#include "passes/precision/emitter.h"

namespace onnxopt::precision {

/// Moves the most sensitive layers of `plan` from 4 bits to 8, and then back to float, until the
/// model is within the user's bounds on error and score, as PassOptions::assessor measures them.
/// Reports which, and their cost.
void keepSensitiveLayers(PassContext& context, Emitter& emitter, Plan& plan);

}  // namespace onnxopt::precision
