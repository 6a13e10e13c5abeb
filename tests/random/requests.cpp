#include "tests/random/requests.h"

#include "ir/opset/convert.h"
#include "ir/shape/inference.h"
#include "ir/structure.h"
#include "ir/support/error.h"
#include "passes/framework/pass_manager.h"
#include "passes/surgery/interface_edits.h"

namespace onnxopt::testing {

PassOptions chooseOptions(Dice& dice) {
  PassOptions options;
  options.threads = 1;
  const bool skipsSome = dice.oneIn(4);
  const bool enablesAll = dice.oneIn(2);
  for (const CatalogueEntry& pass : passCatalogue()) {
    for (const CatalogueEntry& rule : pass.rules) {
      // Leaving rules out lets the others see what they would have hidden.
      if (skipsSome && dice.oneIn(4) && rule.name != "erase-dead-node")
        options.skip.push_back(rule.name);
      if (enablesAll) options.enableRules.push_back(rule.name);
    }
  }
  if (dice.oneIn(8)) options.foldLimit = dice.among({8, 16});
  return options;
}

void fixShapes(Model& model, const NamedTensors& feed) {
  InterfaceEdits edits;
  for (const auto& [name, tensor] : feed)
    edits.inputShapes[name].assign(tensor->dims().begin(), tensor->dims().end());
  applyInterfaceEdits(model, edits);
}

void pinSomeNodes(Model& model, Dice& dice) {
  forEachNode(model.graph(), [&](Node& node) {
    if (dice.oneIn(4)) node.pin();
  });
}

void convertToSomeOpset(std::unique_ptr<Model>& model, Dice& dice) {
  // The runtime has kernels for all operators up to here.
  constexpr int64_t kNewestTarget = 21;
  liftConstantNodes(model->graph());
  inferTypes(*model);
  try {
    model =
        convertOpset(*model, dice.between(std::min<int64_t>(model->opset(), 13), kNewestTarget));
  } catch (const Error&) {
    return;
  }
}

}  // namespace onnxopt::testing
