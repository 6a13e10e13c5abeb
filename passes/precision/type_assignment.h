#pragma once

#include <vector>

#include "passes/precision/float_nodes.h"
#include "passes/precision/min_cut.h"

namespace onnxopt::precision {

/// Whether `node` is where float16 pays: a layer, or the reader of a large weight.
bool gainsFromHalves(const Node& node);

/// Which nodes compute in float16. Those that gain do, unless they are kept or lack the type. The
/// others go where the fewest Casts are needed. The inputs and outputs of every graph stay float.
class TypeAssignment {
 public:
  TypeAssignment(const Model& model, const FloatNodes& kept);

  /// Whether `node` runs in float16. False for nodes added later.
  bool isHalf(const Node& node) const {
    return node.id() < sides_.size() && sides_[node.id()] == Side::Half;
  }
  /// The type in which a use of a float wants it.
  Side wantedBy(const Use& use) const;

 private:
  Net netOf(const Value& value) const;

  const FloatNodes& kept_;
  std::vector<Side> sides_;
};

}  // namespace onnxopt::precision
