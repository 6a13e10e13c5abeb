#pragma once

#include <memory>
#include <string>
#include <vector>

#include "ir/model.h"
#include "tests/random/random.h"

namespace onnxopt::testing {

// The graph names of the models that the opt-in passes are for.
inline constexpr std::string_view kEncoderName = "encoder";
inline constexpr std::string_view kExitNetworkName = "exit_network";

/// Makes models that rules match or nearly match. Half are grown from nothing. The others are
/// mutations of a rule test, an encoder or an early-exit network. Many are invalid, and the caller
/// filters those out.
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
