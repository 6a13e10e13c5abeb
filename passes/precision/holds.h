#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ir/model.h"

namespace onnxopt::precision {

/// How much of a node stays in float.
enum class Hold : uint8_t {
  None,
  /// It computes in float, though its weights may be stored in fewer bits.
  Arithmetic,
  Everything,
};

/// The Hold of each node of one model.
class Holds {
 public:
  Hold of(const Node& node) const {
    return node.id() < holds_.size() ? holds_[node.id()] : Hold::None;
  }
  /// Never lowers a hold.
  void raise(const Node& node, Hold hold);

 private:
  std::vector<Hold> holds_;
};

/// Holds the nodes that `names` gives by their name, operator, result or weight. Throws UsageError
/// for a name that is none of these.
Holds holdsByName(const Model& model, std::span<const std::string> names);

/// The nodes of all graphs, in the order of forEachNode, which a clone shares.
std::vector<Node*> nodesOf(const Model& model);

/// A typed copy of a sorted model to experiment on.
struct Draft {
  Draft(const Model& original, const Holds& originalHolds);

  std::unique_ptr<Model> model;
  Holds holds;
};

}  // namespace onnxopt::precision
