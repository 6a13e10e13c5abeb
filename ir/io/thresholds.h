#pragma once

#include <cstdint>

namespace onnxopt::io {

/// The most that protobuf parses.
inline constexpr uint64_t kLargestMessage = (uint64_t{1} << 31U) - 1;

/// Text is built and checked in memory, and is several times as large as the model.
inline constexpr uint64_t kLargestTextModel = 64U << 20U;

/// Protobuf stops at 100 levels of messages, and a subgraph takes three.
inline constexpr int kDeepestSubgraph = 31;

/// A tensor below this size is held in memory and saved inside the model, wherever it came from.
inline constexpr uint64_t kSmallTensorBytes = 1U << 10U;

/// A tensor above this size is a weight: loading leaves it in its file.
inline constexpr uint64_t kWeightBytes = 8U << 10U;

}  // namespace onnxopt::io
