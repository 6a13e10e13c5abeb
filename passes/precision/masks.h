#pragma once

#include <vector>

#include "passes/precision/float_nodes.h"

namespace onnxopt::precision {

/// Finds the values that only ever mask the scores of a softmax. For these any large number does
/// as well as the lowest float.
class Masks {
 public:
  /// Nothing is a mask for a node that is kept entirely, nor for the scores of such a layer.
  Masks(const Model& model, const FloatNodes& kept);

  /// Whether all that `use` reads ends up added to scores, or chosen in their place.
  bool isMask(const Use& use) const { return roleOf(use) == Role::Mask; }
  /// Whether the results of `node` are masks in that sense.
  bool givesMask(const Node& node) const { return facts_[node.id()].role == Role::Mask; }
  /// Whether `node` depends on a layer.
  bool isActivation(const Node& node) const {
    return node.id() < facts_.size() && facts_[node.id()].isActivation;
  }

 private:
  /// From the least freedom to the most.
  enum class Role : uint8_t { Other, Scores, Mask };
  struct Facts {
    /// The least free role of the node's results.
    Role role = Role::Other;
    bool isKept = false;
    bool isActivation = false;
    /// Whether the last layer in front of the node is kept.
    bool followsKeptLayer = false;
  };

  Role roleOf(const Use& use) const;

  /// By node.
  std::vector<Facts> facts_;
};

/// Brings the huge numbers in masks well within the range of float16: those in constants, and those
/// that a caller may feed. The new nodes that read the latter are added to `kept`.
void clampMasks(Model& model, FloatNodes& kept);

}  // namespace onnxopt::precision
