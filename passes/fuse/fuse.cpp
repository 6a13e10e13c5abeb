#include "passes/fuse/fuse.h"

#include "passes/fuse/activations.h"
#include "passes/fuse/clamps.h"
#include "passes/fuse/dilations.h"
#include "passes/fuse/einsum.h"
#include "passes/fuse/normalization_order.h"
#include "passes/fuse/normalizations.h"
#include "passes/fuse/products.h"
#include "passes/fuse/rotary.h"
#include "passes/fuse/scaling.h"
#include "passes/fuse/sibling_products.h"
#include "passes/fuse/split_hoisting.h"
#include "passes/fuse/split_layouts.h"
#include "passes/fuse/window_padding.h"

namespace onnxopt::fuse {

void addFuseRules(RuleSet& rules) {
  // Operators are recognized first, while their constants are still in place.
  addActivationRules(rules);
  addNormalizationRules(rules);
  addNormalizationOrderRules(rules);
  addClampRules(rules);
  addWindowPaddingRules(rules);
  addDilationRules(rules);
  addEinsumRules(rules);
  addProductRules(rules);
  addScalingRules(rules);
  addSiblingProductRules(rules);
  addSplitHoistingRules(rules);
  addSplitLayoutRules(rules);
  addRotaryRules(rules);
}

}  // namespace onnxopt::fuse
