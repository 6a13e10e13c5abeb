#pragma once

#include <cstdint>
#include <functional>

namespace onnxopt {

/// Splits `count` equal jobs, which move `bytes` in all, into a range for each thread, and calls
/// `work(begin, end)` on each. `threads` is 0 for all cores. Passes on what `work` throws.
void inParallel(int64_t count, int64_t bytes, unsigned threads,
                const std::function<void(int64_t, int64_t)>& work);

}  // namespace onnxopt
