#pragma once

#include <array>
#include <memory>

#include "passes/padding/packing.h"
#include "passes/verify/verify.h"

// How verification treats the padding passes.

namespace onnxopt::padding {

/// Runs both models without their markers and ATen embeddings, which no stock runtime has.
std::shared_ptr<const IntendedChange> ignoringMarkers();

/// Where the rows of a generated sample have their padding.
enum class PaddingPattern : uint8_t { Right, Left, Holes };
using PaddingPatterns = std::array<PaddingPattern, 2>;

/// Pads the generated samples by `patterns` in turn, and expects per-token outputs to be zero at
/// padding. Call it before the tokens are packed.
std::shared_ptr<const IntendedChange> comparingRealTokens(
    const Packing& packing, const measure::Runner& runner,
    PaddingPatterns patterns = {PaddingPattern::Right, PaddingPattern::Left});

}  // namespace onnxopt::padding
