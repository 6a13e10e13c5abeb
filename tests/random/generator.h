#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ir/model.h"
#include "tests/random/random.h"

namespace onnxopt::testing {

/// Makes models that rules match or nearly match. Half start as a case of the rule tests and are
/// mutated, and half are grown from nothing. Many are invalid, so the caller has to sift them.
class Generator {
 public:
  /// Reads testdata/passes.
  Generator();

  std::unique_ptr<Model> generate(Random& random) const;

 private:
  /// Serialized models, by the rule that they test, so that each rule gets its share.
  std::vector<std::vector<std::string>> seeds_;
};

}  // namespace onnxopt::testing
