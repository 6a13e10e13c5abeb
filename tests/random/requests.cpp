#include "tests/random/requests.h"

#include "ir/opset/convert.h"
#include "ir/shape/inference.h"
#include "ir/structure.h"
#include "ir/support/error.h"
#include "passes/registry.h"
#include "passes/surgery/interface_edits.h"
#include "tests/random/generator.h"
#include "tests/support/encoders.h"

namespace onnxopt::testing {

PassOptions chooseOptions(const Model& model, Random& random) {
  const bool isEncoder = model.graph().name == kEncoderName;
  PassOptions options = isEncoder ? markingOptions() : PassOptions();
  // Arithmetic on the ids gives 0 far more often than this.
  if (isEncoder) options.padding.padId = 19;
  if (model.graph().name == kExitNetworkName || random.oneIn(16))
    options.passes.emplace_back("early-exit");
  if (random.oneIn(4)) options.valueInfo = random.among({ValueInfo::All, ValueInfo::None});
  options.checksNewNodes = true;
  options.threads = 1;
  const bool skipsSome = random.oneIn(4);
  const bool enablesAll = random.oneIn(2);
  for (const CatalogueEntry& pass : passCatalogue()) {
    for (const CatalogueEntry& rule : pass.rules) {
      // Leaving rules out lets the others see what they would have hidden.
      if (skipsSome && random.oneIn(4) && rule.name != "erase-dead-node")
        options.skip.push_back(rule.name);
      if (enablesAll) options.enableRules.push_back(rule.name);
    }
  }
  if (random.oneIn(8)) options.foldLimit = random.among({8, 16});
  return options;
}

bool marksPadding(const PassOptions& options) { return options.passes.front() == "mark-padding"; }

void fixShapes(Model& model, const NamedTensors& feed) {
  surgery::InterfaceEdits edits;
  for (const auto& [name, tensor] : feed)
    edits.inputShapes[name].assign(tensor->dims().begin(), tensor->dims().end());
  std::vector<std::shared_ptr<const IntendedChange>> checks;
  surgery::applyInterfaceEdits(model, edits, checks);
}

void pinSomeNodes(Model& model, Random& random) {
  forEachNode(model.graph(), [&](Node& node) {
    if (random.oneIn(4)) node.pin();
  });
}

void convertToSomeOpset(std::unique_ptr<Model>& model, Random& random) {
  // The runtime has kernels for all operators up to here.
  constexpr int64_t kNewestTarget = 21;
  liftConstantNodes(model->graph());
  inferTypes(*model);
  try {
    model =
        convertOpset(*model, random.between(std::min<int64_t>(model->opset(), 13), kNewestTarget));
  } catch (const Error&) {
    return;
  }
}

}  // namespace onnxopt::testing
