#include "ir/io/samples/npy.h"
#include "tests/fuzz/fuzzer.h"

void onnxopt::testing::fuzz(std::string_view bytes) {
  unlessRefused([&] { return io::parseNpz(bytes); });
}
