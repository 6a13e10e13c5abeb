#pragma once

#include <vector>

#include "ir/model.h"

namespace onnxopt {

/// Keeps the values that quantization annotations and sharding specs name from being renamed,
/// changed or removed, by pinning the nodes around them.
class NamedValueGuard {
 public:
  /// The model's Constant nodes must have been lifted.
  explicit NamedValueGuard(Model& model);

  /// Takes out the nodes that only kept a constant alive.
  void release();

 private:
  void protect(Value& constant, Model& model);

  std::vector<Node*> readers_;
};

}  // namespace onnxopt
