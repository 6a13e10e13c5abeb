#include "tools/onnxopt/batch/size_names.h"

#include <set>

#include "passes/surgery/fixed_inputs.h"
#include "passes/surgery/names.h"
#include "tools/onnxopt/batch/models.h"

namespace onnxopt::cli {
namespace {

struct SizeNames {
  std::set<std::string> dimensions = {};
  std::set<std::string> inputs = {};

  void add(const Model& model, const surgery::InterfaceEdits& edits) {
    dimensions.merge(surgery::dimensionNames(model, edits.dimensions));
    for (const Value* input : model.graph().inputs()) inputs.insert(input->name);
    // The model's own run judges a shape without a name, and that of a cut.
    inputs.emplace();
    inputs.insert(edits.cutInputs.begin(), edits.cutInputs.end());
  }
};

/// The first name in `given` that is not `known`, or null.
template <typename Map>
const std::string* firstUnknown(const Map& given, const std::set<std::string>& known) {
  for (const auto& [name, size] : given) {
    if (!known.contains(name)) return &name;
  }
  return nullptr;
}

}  // namespace

surgery::InterfaceEdits withoutUnknownSizes(surgery::InterfaceEdits edits, const Model& model) {
  if (edits.dimensions.empty() && edits.inputShapes.empty()) return edits;
  SizeNames known;
  known.add(model, edits);
  std::erase_if(edits.dimensions,
                [&](const auto& each) { return !known.dimensions.contains(each.first); });
  std::erase_if(edits.inputShapes,
                [&](const auto& each) { return !known.inputs.contains(each.first); });
  return edits;
}

void requireSizeNames(const Request& request, const std::vector<std::filesystem::path>& models) {
  const surgery::InterfaceEdits& edits = request.options.edits;
  SizeNames known;
  for (const std::filesystem::path& path : models) {
    if (!firstUnknown(edits.dimensions, known.dimensions) &&
        !firstUnknown(edits.inputShapes, known.inputs)) {
      return;
    }
    if (const auto model = loadIfPossible(request.operands[0] / path)) known.add(*model, edits);
  }
  // No model could be read, which their jobs will explain.
  if (known.inputs.empty()) return;
  if (const std::string* name = firstUnknown(edits.dimensions, known.dimensions)) {
    surgery::refuseName("--set-dim", "model with the input dimension", *name,
                        {known.dimensions.begin(), known.dimensions.end()});
  }
  if (const std::string* name = firstUnknown(edits.inputShapes, known.inputs)) {
    surgery::refuseName("--input-shape", "model with the input", *name,
                        {known.inputs.begin(), known.inputs.end()});
  }
}

}  // namespace onnxopt::cli
