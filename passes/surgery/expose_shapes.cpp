#include "passes/surgery/expose_shapes.h"

#include <array>

#include "ir/shape/inference.h"
#include "ir/structure.h"
#include "passes/cleanup/inline_functions.h"
#include "passes/cleanup/prune_branches.h"
#include "passes/fold/fold_constants.h"
#include "passes/framework/pass_manager.h"

namespace onnxopt::surgery {

void inlineAndInfer(Model& model) {
  const Pass inlining{.name = "inline", .summary = {}, .run = cleanup::inlineFunctions};
  if (!model.functions.empty()) runSchedule(model, std::array{&inlining}, {});
  // Shapes follow only from constants, and exporters write most of those as nodes.
  liftConstantNodes(model.graph());
  inferTypes(model);
}

void foldAndInfer(Model& model) {
  inlineAndInfer(model);
  eraseDeadCode(model);
  const Pass folding{.name = "fold", .summary = {}, .addRules = fold::addFoldingRules};
  const Pass pruning{.name = "prune", .summary = {}, .addRules = cleanup::addPruningRules};
  runSchedule(model, std::array{&folding, &pruning}, {});
}

}  // namespace onnxopt::surgery
