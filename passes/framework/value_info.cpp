#include "passes/framework/value_info.h"

#include <algorithm>

#include "ir/structure.h"

namespace onnxopt {
namespace {

/// Whether `node` is a residual Add that a layer normalization reads, fused or spelled out.
bool isNormalizedResidual(const Node& node) {
  if (node.opName().op != Op::Add || node.output()->rank() != 3) return false;
  return std::ranges::any_of(node.output()->uses(), [](const Use& use) {
    const Op reader = use.user().opName().op;
    return reader == Op::LayerNormalization || reader == Op::ReduceMean;
  });
}

}  // namespace

ShapeDetail shapeDetailFor(const Model& model, ValueInfo choice) {
  if (choice == ValueInfo::All) return ShapeDetail::Everything;
  if (choice == ValueInfo::None) return ShapeDetail::Nothing;
  // The runtime carries a name from any annotation on to the Add, so all names have to go.
  return anyNode(model.graph(), isNormalizedResidual) ? ShapeDetail::Constants
                                                      : ShapeDetail::Polynomials;
}

}  // namespace onnxopt
