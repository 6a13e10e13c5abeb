#pragma once

#include <string>
#include <vector>

#include "ir/model.h"

namespace onnxopt::surgery {

/// Makes the values `inputs` inputs, and `outputs`, unless there are none, the only outputs. Then
/// drops what no output needs. Adds to `notes`, and throws UsageError.
void cutModel(Model& model, const std::vector<std::string>& inputs,
              const std::vector<std::string>& outputs, std::vector<std::string>& notes);

}  // namespace onnxopt::surgery
