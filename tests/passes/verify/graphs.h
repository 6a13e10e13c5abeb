#pragma once

#include <string>

#include "tests/support/text_models.h"

namespace onnxopt::testing {

inline Verdict compareGraphs(const std::string& a, const std::string& b,
                             const VerifyOptions& options = {}) {
  return compareModels(*modelWithGraph(a), *modelWithGraph(b), {}, options);
}

}  // namespace onnxopt::testing
