#include "passes/simplify/simplify.h"

#include "passes/consumers/quantized_groups.h"
#include "passes/framework/match.h"
#include "passes/simplify/algebra.h"
#include "passes/simplify/block_moves.h"
#include "passes/simplify/casts.h"
#include "passes/simplify/expansions.h"
#include "passes/simplify/gathers.h"
#include "passes/simplify/layout_chains.h"
#include "passes/simplify/layout_motion.h"
#include "passes/simplify/no_ops.h"
#include "passes/simplify/reductions.h"
#include "passes/simplify/scatters.h"
#include "passes/simplify/sequences.h"
#include "passes/simplify/slices.h"
#include "passes/simplify/transpose_regions.h"

namespace onnxopt::simplify {

void addSimplifyRules(RuleSet& rules) {
  addNoOpRules(rules);

  RuleSet rewrites(rules.options());
  addCastRules(rewrites);
  addAlgebraRules(rewrites);
  addExpansionRules(rewrites);
  addLayoutChainRules(rewrites);
  addSliceRules(rewrites);
  addGatherRules(rewrites);
  addScatterRules(rewrites);
  addReductionRules(rewrites);
  addSequenceRules(rewrites);
  addTransposeRegionRules(rewrites);
  addLayoutMotionRules(rewrites);
  addBlockMoveRules(rewrites);

  for (Rule rule : rewrites.rules()) {
    rule.apply = [apply = std::move(rule.apply)](Node& root, Rewriter& rewriter) {
      return !isInQuantizedGroup(root) && apply(root, rewriter);
    };
    rules.add(std::move(rule));
  }
}

}  // namespace onnxopt::simplify
