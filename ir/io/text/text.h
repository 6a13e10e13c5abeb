#pragma once

#include <string>

#include "ir/model.h"

namespace onnxopt {

/// The model in ONNX's text syntax, for people: long tensors are cut short, and what the syntax
/// cannot express is left out. For text that loads again, save to an .onnxtxt file.
/// Calls separateOutputs first.
std::string toText(Model& model);

}  // namespace onnxopt
