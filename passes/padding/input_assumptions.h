#pragma once

#include <vector>

#include "ir/model.h"

namespace onnxopt {
struct Atom;
}  // namespace onnxopt

namespace onnxopt::padding {

/// While it lives, types are inferred as if the inputs that go with `ids` had its dimensions, and
/// as if it were not empty. Then no computed Reshape target can be a 0 that copies a dimension.
///
/// Some exporters name the batch and the sequence anew for the mask and the token types, or not at
/// all. Each sum with those then has a size of its own, and no longer provably one row per token.
/// An input's dimension that is broadcast against one of `ids` can only be equal to it or 1, unless
/// a single id stands for many tokens, which the marker rules out.
class InputAssumptions {
 public:
  /// Infers the types of `model`, which must be sorted.
  InputAssumptions(Model& model, const Value& ids);
  InputAssumptions(const InputAssumptions&) = delete;
  InputAssumptions& operator=(const InputAssumptions&) = delete;
  /// Restores the inputs' types and bounds. All others must then be inferred again.
  ~InputAssumptions();

 private:
  struct Original {
    Value* input;
    Type type;
    Type declared;
  };
  bool matchOnce(const Model& model, const Dims& ids);

  std::vector<Original> originals_;
  /// The symbols of the inputs that may be 0.
  std::vector<Atom*> mayBeZero_;
};

}  // namespace onnxopt::padding
