#pragma once

#include <functional>

#include "passes/measure/sample_generator.h"
#include "passes/runtime/isolated_session.h"

namespace onnxopt::measure {

/// A sample, with what the original model gave for it.
struct AcceptedSample {
  Sample sample;
  NamedTensors expected = {};
};

/// Sample `index` by the first recipe that `session` accepts and answers with numbers, or else
/// accepts at all. `adjust`, which is optional, may edit each. Throws Error if it finds none within
/// its budget of time.
AcceptedSample searchSample(const SampleGenerator& generator, size_t index,
                            IsolatedSession& session,
                            const std::function<void(NamedTensors&)>& adjust = {});

}  // namespace onnxopt::measure
