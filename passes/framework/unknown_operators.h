#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ir/model.h"

// Some exporters write operators that ONNX lacks into its own domain, as Keras does with Erfc.

namespace onnxopt {

/// Whether no opset of the default domain has the operator `type`, and ONNX Runtime adds none.
bool isUnknownOperator(std::string_view type);

/// "ONNX has no operator 'Sigmiod'; did you mean 'Sigmoid'?"
std::string complaintAboutOperator(std::string_view type);

/// A warning for each such operator in `model`.
std::vector<std::string> unknownOperatorWarnings(const Model& model);

}  // namespace onnxopt
