#include "ir/tensor/half.h"

#include <cstddef>

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace onnxopt {
namespace {

#ifdef __x86_64__
constexpr size_t kLanes = 8;

// These two convert whole vectors, and return how many elements that was.

[[gnu::target("f16c")]] size_t narrowByF16c(std::span<const float> from, std::span<Half> to) {
  size_t i = 0;
  for (; i + kLanes <= from.size(); i += kLanes) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(&to[i]),
                     _mm256_cvtps_ph(_mm256_loadu_ps(&from[i]), _MM_FROUND_TO_NEAREST_INT));
  }
  return i;
}

[[gnu::target("f16c")]] size_t widenByF16c(std::span<const Half> from, std::span<float> to) {
  size_t i = 0;
  for (; i + kLanes <= from.size(); i += kLanes) {
    _mm256_storeu_ps(&to[i],
                     _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(&from[i]))));
  }
  return i;
}
#endif

}  // namespace

void narrowToHalves(std::span<const float> from, std::span<Half> to) {
  size_t i = 0;
#ifdef __x86_64__
  if (__builtin_cpu_supports("f16c")) i = narrowByF16c(from, to);
#endif
  for (; i < from.size(); ++i) to[i] = static_cast<Half>(from[i]);
}

void widenHalves(std::span<const Half> from, std::span<float> to) {
  size_t i = 0;
#ifdef __x86_64__
  if (__builtin_cpu_supports("f16c")) i = widenByF16c(from, to);
#endif
  for (; i < from.size(); ++i) to[i] = static_cast<float>(from[i]);
}

}  // namespace onnxopt
