#include "passes/shapes/simplify_shapes.h"

#include "passes/shapes/shape_operands.h"
#include "passes/shapes/shape_values.h"

namespace onnxopt::shapes {

void addShapeRules(RuleSet& rules) {
  addShapeValueRules(rules);
  addShapeOperandRules(rules);
}

}  // namespace onnxopt::shapes
