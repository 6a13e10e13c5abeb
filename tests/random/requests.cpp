#include "tests/random/requests.h"

#include <set>

#include "ir/clone.h"
#include "ir/structure.h"
#include "ir/support/error.h"
#include "passes/framework/rule.h"
#include "passes/pipeline/change_opset.h"
#include "passes/pipeline/registry.h"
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
  const int64_t opset = random.between(std::min<int64_t>(model->opset(), 11), kNewestSchemaOpset);
  PassOptions options{.passes = {random.oneIn(2) ? "default" : "none"}, .threads = 1};
  std::unique_ptr<Model> converted = cloneModel(*model);
  try {
    changeOpset(converted, opset, options);
    model = std::move(converted);
  } catch (const Error& error) {
    if (!std::string_view(error.what()).starts_with("cannot ")) throw;
  }
}

bool avoidSomeOperators(const Model& model, PassOptions& options, Random& random) {
  // Saving names an output by Identity, and Concat keeps faulty pairs apart.
  std::set<Op> needed{Op::Identity, Op::Concat};
  if (!options.outputSlices.empty()) needed.insert({Op::Gather, Op::Slice});
  std::vector<Op> present;
  const auto note = [&](const Node& node) {
    if (isStandard(node.opName().op)) present.push_back(node.opName().op);
  };
  forEachNode(model.graph(), note);
  for (const Function& function : model.functions) forEachNode(*function.body, note);
  if (!present.empty() && random.oneIn(2)) {
    const Op op = random.among(present);
    if (!needed.contains(op)) options.avoidOps.emplace_back(nameOf(op));
    return true;
  }
  needed.insert(present.begin(), present.end());
  const bool avoidsAll = random.oneIn(2);
  for (const Op op : opsWhere(isStandard)) {
    if (!needed.contains(op) && (avoidsAll || random.oneIn(2)))
      options.avoidOps.emplace_back(nameOf(op));
  }
  // A pass that is asked for by name cannot do without its operators.
  return options.passes.size() > 1;
}

}  // namespace onnxopt::testing
