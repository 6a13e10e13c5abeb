#include "passes/simplify.h"

#include "passes/rules/algebra.h"
#include "passes/rules/block_moves.h"
#include "passes/rules/casts.h"
#include "passes/rules/expansions.h"
#include "passes/rules/gathers.h"
#include "passes/rules/layout_chains.h"
#include "passes/rules/layout_motion.h"
#include "passes/rules/neighborhood.h"
#include "passes/rules/no_ops.h"
#include "passes/rules/reductions.h"
#include "passes/rules/sequences.h"
#include "passes/rules/slices.h"

namespace onnxopt {

void addSimplifyRules(RuleSet& rules) {
  addNoOpRules(rules);

  RuleSet rewrites;
  addCastRules(rewrites);
  addAlgebraRules(rewrites);
  addExpansionRules(rewrites);
  addLayoutChainRules(rewrites);
  addSliceRules(rewrites);
  addGatherRules(rewrites);
  addReductionRules(rewrites);
  addSequenceRules(rewrites);
  addLayoutMotionRules(rewrites);
  addBlockMoveRules(rewrites);

  // Runtimes turn DequantizeLinear, an operator and QuantizeLinear into one integer kernel, as long
  // as they recognize the three.
  for (Rule rule : rewrites.rules()) {
    rule.apply = [apply = std::move(rule.apply)](Node& root, Rewriter& rewriter) {
      return !isInQuantizedGroup(root) && apply(root, rewriter);
    };
    rules.add(std::move(rule));
  }
}

}  // namespace onnxopt
