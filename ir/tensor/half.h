#pragma once

#include <span>

namespace onnxopt {

// The compiler's own 16-bit floats. A cast to either rounds to nearest, ties to even.
using Half = _Float16;
using BrainHalf = __bf16;

// Casts of many elements, by vector instructions where the processor has them. `to` is as long as
// `from`.
void narrowToHalves(std::span<const float> from, std::span<Half> to);
void widenHalves(std::span<const Half> from, std::span<float> to);

}  // namespace onnxopt
