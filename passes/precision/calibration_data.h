#pragma once

#include <memory>

#include "passes/framework/pass.h"
#include "passes/measure/sample_set.h"
#include "passes/precision/smoothing.h"

// Where --precision gets its samples, and its statistics from them.

namespace onnxopt::precision {

/// The samples of the check, or else the user's, which `given` then holds. Null if there are none.
const measure::SampleSet* samplesOf(PassContext& context, measure::SampleSet& given);

/// About `tokens` of text that a decoder writes, other than the text that judges it. Empty for any
/// other model.
measure::SampleSet ownTextOf(PassContext& context, int64_t tokens);

/// One that knows no product if `samples` is null, or with a warning if the model does not run.
std::shared_ptr<const Smoothing> smoothingFrom(const measure::SampleSet* samples, int64_t mostRows,
                                               PassContext& context, const FloatNodes& kept);

}  // namespace onnxopt::precision
