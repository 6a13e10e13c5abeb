#pragma once

#include <vector>

#include "passes/precision/holds.h"

namespace onnxopt::precision {

/// Finds the values that only ever mask the scores of a softmax. For these any large number does
/// as well as the lowest float, unless a whole row is masked.
class Masks {
 public:
  /// Nothing is a mask for a node that is held entirely.
  Masks(Model& model, const Holds& holds);

  /// Whether all that `use` reads ends up added to scores, or chosen in their place.
  bool isMask(const Use& use) const { return roleOf(use) == Role::Mask; }

  /// Brings the huge numbers in masks well within the range of float16. Infinities stay.
  void clamp() const;

 private:
  /// From the least freedom to the most.
  enum class Role : uint8_t { Other, Scores, Mask };

  Role roleOf(const Use& use) const;

  Model& model_;
  /// By node: the least free role of its results.
  std::vector<Role> roles_;
  std::vector<bool> isHeld_;
  /// By node: whether it depends on a layer.
  std::vector<bool> isActivation_;
};

}  // namespace onnxopt::precision
