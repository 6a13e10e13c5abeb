#include "passes/framework/value_info.h"

#include "ir/structure.h"
#include "passes/framework/consumer_faults.h"

namespace onnxopt {

ShapeDetail shapeDetailFor(const Model& model, ValueInfo choice) {
  if (choice == ValueInfo::All) return ShapeDetail::Everything;
  if (choice == ValueInfo::None) return ShapeDetail::Nothing;
  // The runtime carries a name from any annotation on to the Add, so all names have to go.
  const auto isAtRisk = [](const Node& node) {
    return node.opName().op == Op::Add && risksFault("skip-layer-norm", node);
  };
  return anyNode(model.graph(), isAtRisk) ? ShapeDetail::Constants : ShapeDetail::Polynomials;
}

}  // namespace onnxopt
