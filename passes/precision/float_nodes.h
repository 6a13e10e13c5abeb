#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ir/model.h"

namespace onnxopt::precision {

/// How much of a node stays in float.
enum class KeepFloat : uint8_t {
  Nothing,
  /// It computes in float, though its weights may be stored in fewer bits.
  Arithmetic,
  Everything,
};

/// The nodes of one model that stay in float.
class FloatNodes {
 public:
  KeepFloat of(const Node& node) const {
    return node.id() < levels_.size() ? levels_[node.id()] : KeepFloat::Nothing;
  }
  /// Keeps at least `level` of `node` in float.
  void keep(const Node& node, KeepFloat level);

 private:
  std::vector<KeepFloat> levels_;
};

/// The nodes that `names` gives by their name, operator, result or weight. Throws UsageError for a
/// name that is none of these.
FloatNodes nodesNamed(const Model& model, std::span<const std::string> names);

/// The nodes of all graphs, in the order of forEachNode, which a clone shares.
std::vector<Node*> nodesOf(const Model& model);

/// A typed copy of a sorted model to experiment on.
struct TrialModel {
  TrialModel(const Model& original, const FloatNodes& originalKept);

  std::unique_ptr<Model> model;
  FloatNodes kept;
  /// The copy of each node, by the id of the original.
  std::vector<const Node*> copies;
};

}  // namespace onnxopt::precision
