#include "ir/type.h"

namespace onnxopt {

std::string toString(const Type& type) {
  if (type.composite != nullptr) return "composite";
  return std::string(nameOf(type.dtype)) + (type.shape ? toString(*type.shape) : "[...]");
}

}  // namespace onnxopt
