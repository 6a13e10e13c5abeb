#include "tests/fuzz/fuzzer.h"

#include <cstdint>

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  onnxopt::testing::fuzz({reinterpret_cast<const char*>(data), size});
  return 0;
}
