#include "ir/io/samples/npy.h"
#include "tests/fuzz/fuzzer.h"

void onnxopt::testing::fuzz(std::string_view bytes) {
  const auto array = unlessRefused([&] { return io::parseNpy(bytes); });
  if (!array) return;
  const auto* strings = (*array)->strings();
  require(strings != nullptr ? std::ssize(*strings) == (*array)->elementCount()
                             : (*array)->byteSize() <= bytes.size());
}
