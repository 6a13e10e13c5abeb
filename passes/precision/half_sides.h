#pragma once

#include <vector>

#include "passes/precision/holds.h"
#include "passes/precision/min_cut.h"

namespace onnxopt::precision {

/// Whether `node` is where float16 pays: a layer, or the reader of a large weight.
bool gainsFromHalves(const Node& node);

/// Which nodes compute in float16. Those that gain do, unless they are held or lack the type. The
/// others go where the fewest Casts are needed. The inputs and outputs of every graph stay float.
class Sides {
 public:
  Sides(const Model& model, const Holds& holds);

  /// A node that is newer than this object is not.
  bool isHalf(const Node& node) const {
    return node.id() < sides_.size() && sides_[node.id()] == Side::Half;
  }
  /// The type in which a use of a float wants it.
  Side wantedBy(const Use& use) const;

 private:
  Net netOf(const Value& value) const;

  const Holds& holds_;
  std::vector<Side> sides_;
};

}  // namespace onnxopt::precision
