#pragma once

#include "ir/model.h"

namespace onnxopt::padding {

/// While it lives, types are inferred as if the inputs that go with `ids` had its dimensions, and
/// as if it were not empty. Then no computed Reshape target can be a 0 that copies a dimension.
///
/// The mask and the token types have a batch and a sequence of their own, whatever their names.
/// Each sum with those then has a size of its own, and no longer provably one entry per token.
/// An input's dimension that is broadcast against one of `ids` can only be equal to it or 1, unless
/// a single id stands for many tokens, which the marker rules out.
class InputAssumptions {
 public:
  /// Infers the types of `model`, which must be sorted.
  InputAssumptions(Model& model, const Value& ids);
  InputAssumptions(const InputAssumptions&) = delete;
  InputAssumptions& operator=(const InputAssumptions&) = delete;
  /// Retracts the assumptions. Types must then be inferred again.
  ~InputAssumptions();

 private:
  Model& model_;
  size_t factCount_;
};

}  // namespace onnxopt::padding
