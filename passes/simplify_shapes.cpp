#include "passes/simplify_shapes.h"

#include "passes/rules/shape_operands.h"
#include "passes/rules/shape_values.h"

namespace onnxopt {

void addShapeRules(RuleSet& rules) {
  addShapeValueRules(rules);
  addShapeOperandRules(rules);
}

}  // namespace onnxopt
