#pragma once

#include <string>

#include "ir/model.h"

namespace onnxopt {

/// The main graph as text for people, a node to a line, with all that inference knows. Safe to
/// print.
std::string dump(const Model& model);

}  // namespace onnxopt
