#include "passes/fuse.h"

#include "passes/rules/activations.h"
#include "passes/rules/clamps.h"
#include "passes/rules/normalizations.h"
#include "passes/rules/products.h"
#include "passes/rules/rotary.h"
#include "passes/rules/scaling.h"
#include "passes/rules/sibling_products.h"
#include "passes/rules/split_hoisting.h"
#include "passes/rules/split_layouts.h"
#include "passes/rules/window_padding.h"

namespace onnxopt {

void addFuseRules(RuleSet& rules) {
  // Operators are recognized first, while their constants are still in place.
  addActivationRules(rules);
  addNormalizationRules(rules);
  addClampRules(rules);
  addWindowPaddingRules(rules);
  addProductRules(rules);
  addScalingRules(rules);
  addSiblingProductRules(rules);
  addSplitHoistingRules(rules);
  addSplitLayoutRules(rules);
  addRotaryRules(rules);
}

}  // namespace onnxopt
