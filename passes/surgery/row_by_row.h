#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "passes/verify/verify.h"

namespace onnxopt::surgery {

struct FreedDimension {
  std::string name;
  /// What it was fixed at.
  int64_t size = 0;
  /// The axis that has it, by the name of the input or output.
  std::map<std::string, size_t> inputs = {};
  std::map<std::string, size_t> outputs = {};
};

/// Has verification expect what `fixed` gives, run on as many rows at a time as it was built for.
std::shared_ptr<const IntendedChange> compareRowByRow(std::unique_ptr<Model> fixed,
                                                      std::vector<FreedDimension> dimensions);

}  // namespace onnxopt::surgery
