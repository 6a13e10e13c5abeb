#include "passes/registry.h"

#include <array>

#include "passes/cleanup/eliminate_dead_code.h"
#include "passes/cleanup/inline_functions.h"
#include "passes/cleanup/merge_duplicates.h"
#include "passes/cleanup/prune_branches.h"
#include "passes/early_exit/early_exit.h"
#include "passes/fold/fold_constants.h"
#include "passes/fuse/fuse.h"
#include "passes/padding/padding.h"
#include "passes/prepack/prepack.h"
#include "passes/shapes/simplify_shapes.h"
#include "passes/simplify/simplify.h"

namespace onnxopt {

std::span<const Pass> allPasses() {
  static constexpr auto kPasses = std::to_array<Pass>({
      {.name = "inline-functions",
       .summary = "Replace calls of local functions by their bodies",
       .run = inlineFunctions},
      {.name = "fold-constants",
       .summary = "Compute ahead of time what depends only on constants",
       .addRules = addFoldingRules},
      {.name = "prune-branches",
       .summary = "Remove the side of an If, Loop or Where that is never taken",
       .addRules = addPruningRules},
      {.name = "simplify-shapes",
       .summary = "Shorten shape computations, keeping dynamic dimensions dynamic",
       .addRules = addShapeRules},
      {.name = "simplify",
       .summary = "Remove operators that do nothing, and shorten chains",
       .addRules = addSimplifyRules},
      {.name = "merge-duplicates",
       .summary = "Keep one of equal nodes and of equal constants",
       .addRules = addMergingRules},
      {.name = "fuse",
       .summary = "Merge neighbouring operators, and arithmetic into weights",
       .addRules = addFuseRules},
      {.name = "eliminate-padding",
       .summary = "Compute only on real tokens, where a padding marker asks for it",
       .run = padding::eliminatePadding,
       .isNeeded = padding::hasPaddingMarker},
      {.name = "prepack",
       .summary = "Lay weights out for their operators, keeping one copy",
       .addRules = prepack::addPrepackRules},
      {.name = "eliminate-dead-code",
       .summary = "Remove what no output depends on",
       .addRules = addDeadCodeRules,
       .run = eliminateDeadCode},
      {.name = "early-exit",
       .summary = "Skip the later layers once every row has left at a ramp",
       .inDefault = false,
       .run = early_exit::runEarlyExit},
      {.name = "mark-padding",
       .summary = "Insert a padding marker if the samples are sparse enough",
       .inDefault = false,
       .run = padding::markPadding},
  });
  return kPasses;
}

}  // namespace onnxopt
