#pragma once

#include <span>
#include <vector>

#include "ir/model.h"
#include "passes/framework/options.h"
#include "passes/framework/pass.h"
#include "passes/framework/rule.h"

namespace onnxopt {

/// All the rules of `pass`, whether or not they are on.
std::vector<Rule> rulesOf(const Pass& pass, const PassOptions& options);

/// Runs `schedule` in order. The rules of a pass stay on once it is reached, and all that are on
/// are applied together: before each whole-graph pass, before some go off, and at the end.
/// Afterwards the model is sorted, and its node count is what saving will write.
PassReport runSchedule(Model& model, std::span<const Pass* const> schedule,
                       const PassOptions& options);

}  // namespace onnxopt
