// Any bytes are either refused with an Error, or give a valid model that saves to a fixed point.

#include "ir/invariants.h"
#include "ir/io/load.h"
#include "ir/io/save.h"
#include "tests/fuzz/fuzzer.h"

void onnxopt::testing::fuzz(std::string_view bytes) {
  const auto model = unlessRefused([&] { return parseModel(bytes); });
  if (!model) return;
  checkInvariants(**model);
  const auto reloaded = parseModel(serializeModel(**model));
  checkInvariants(*reloaded);
  const std::string saved = serializeModel(*reloaded);
  require(serializeModel(*parseModel(saved)) == saved);
}
