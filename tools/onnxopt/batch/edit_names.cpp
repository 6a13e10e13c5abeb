#include "tools/onnxopt/batch/edit_names.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <functional>
#include <set>

#include "passes/early_exit/ramp_outputs.h"
#include "passes/surgery/fixed_inputs.h"
#include "passes/surgery/names.h"
#include "tools/onnxopt/batch/models.h"

namespace onnxopt::cli {
namespace {

using Names = std::set<std::string>;
using NameTest = std::function<bool(const std::string&)>;

Names valueNames(const Model& model, const OptimizeOptions& /*options*/) {
  Names names;
  for (const auto& [name, value] : surgery::valuesByName(model)) names.insert(name);
  return names;
}

Names nodeNames(const Model& model, const OptimizeOptions& /*options*/) {
  Names names;
  const auto add = [&](const Node& node) {
    names.insert(node.name);
    for (const Value* output : node.outputs()) {
      if (output != nullptr) names.insert(output->name);
    }
  };
  forEachNode(model.graph(), add);
  for (const Function& function : model.functions) forEachNode(*function.body, add);
  return names;
}

Names dimensionNames(const Model& model, const OptimizeOptions& options) {
  return surgery::dimensionNames(model, options.edits.dimensions);
}

/// The names of the model's inputs, with those that the options add.
Names inputNames(const Model& model, const OptimizeOptions& options) {
  Names names(options.edits.cutInputs.begin(), options.edits.cutInputs.end());
  for (const Value* input : model.graph().inputs()) names.insert(input->name);
  if (!options.passes.earlyExit.ramps.empty()) names.insert(early_exit::kThresholdsInput);
  // The model's own run judges a shape without a name.
  names.emplace();
  return names;
}

/// The names of the model's outputs, as the options leave them.
Names outputNames(const Model& model, const OptimizeOptions& options) {
  Names names(options.edits.keepOutputs.begin(), options.edits.keepOutputs.end());
  for (size_t i = 0; options.edits.keepOutputs.empty() && i < model.graph().outputCount(); ++i)
    names.insert(model.graph().outputInfo(i).name);
  if (!options.passes.earlyExit.ramps.empty())
    names.insert({early_exit::kLogitsOutput, early_exit::kIndexOutput});
  return names;
}

Names portNames(const Model& model, const OptimizeOptions& options) {
  Names names = inputNames(model, options);
  names.merge(outputNames(model, options));
  return names;
}

template <typename Map>
void eraseKeys(Map& map, const NameTest& test) {
  std::erase_if(map, [&](const auto& entry) { return test(entry.first); });
}

template <auto kList>
void eraseFromList(OptimizeOptions& options, const NameTest& test) {
  std::erase_if(options.edits.*kList, test);
}

template <auto kMap>
void eraseFromMap(OptimizeOptions& options, const NameTest& test) {
  eraseKeys(options.edits.*kMap, test);
}

void eraseSlices(OptimizeOptions& options, const NameTest& test) {
  eraseKeys(options.passes.outputSlices, test);
}

void eraseFreeAxes(OptimizeOptions& options, const NameTest& test) {
  auto& dimensions = options.edits.freeDimensions;
  for (auto& [name, axes] : dimensions)
    std::erase_if(axes, [&](const surgery::InputAxis& axis) { return test(axis.input); });
  std::erase_if(dimensions, [](const auto& entry) { return entry.second.empty(); });
}

struct NamedEdit {
  std::string_view flag;
  /// What its names stand for, in an error.
  std::string_view what;
  Names (*known)(const Model&, const OptimizeOptions&);
  void (*eraseIf)(OptimizeOptions&, const NameTest&);

  Names namesIn(OptimizeOptions options) const {
    Names names;
    eraseIf(options, [&](const std::string& name) {
      names.insert(name);
      return false;
    });
    return names;
  }
};

using Edits = surgery::InterfaceEdits;

/// The cuts come first, since they decide what the inputs and outputs are.
constexpr auto kNamedEdits = std::to_array<NamedEdit>({
    {"cut-inputs", "value", valueNames, eraseFromList<&Edits::cutInputs>},
    {"keep-outputs", "value", valueNames, eraseFromList<&Edits::keepOutputs>},
    {"keep-nodes", "node", nodeNames, eraseFromList<&Edits::keepNodes>},
    {"set-dim", "input dimension", dimensionNames, eraseFromMap<&Edits::dimensions>},
    {"input-shape", "input", inputNames, eraseFromMap<&Edits::inputShapes>},
    {"set-input", "input", inputNames, eraseFromMap<&Edits::inputValues>},
    {"free-dim", "input", inputNames, eraseFreeAxes},
    {"slice-output", "output", outputNames, eraseSlices},
    {"input-type", "input", inputNames, eraseFromMap<&Edits::inputTypes>},
    {"output-type", "output", outputNames, eraseFromMap<&Edits::outputTypes>},
    {"rename", "input or output", portNames, eraseFromMap<&Edits::newNames>},
});

/// What the models so far say about the names of one edit.
struct NameSearch {
  Names found = {};
  Names wanted = {};
  /// All names that were seen, from which to suggest one.
  Names known = {};
};

}  // namespace

void dropUnknownNames(OptimizeOptions& options, const Model& model) {
  for (const NamedEdit& edit : kNamedEdits) {
    if (edit.namesIn(options).empty()) continue;
    const Names known = edit.known(model, options);
    edit.eraseIf(options, [&](const std::string& name) { return !known.contains(name); });
  }
}

void requireEditNames(const ModelRequests& requests,
                      const std::vector<std::filesystem::path>& models) {
  // By the table that gives the edit, if any.
  std::map<std::pair<std::string, const NamedEdit*>, NameSearch> searches;
  for (const std::filesystem::path& path : models) {
    const Request& request = requests.of(path);
    std::vector<std::pair<const NamedEdit*, NameSearch*>> open;
    for (const NamedEdit& edit : kNamedEdits) {
      NameSearch& search = searches[{requests.originOf(path, std::string(edit.flag)), &edit}];
      if (!std::ranges::includes(search.found, edit.namesIn(request.options)))
        open.emplace_back(&edit, &search);
    }
    // The job of a model that cannot be read explains why.
    const auto model = open.empty() ? nullptr : loadIfPossible(request.operands[0] / path);
    if (model == nullptr) continue;
    OptimizeOptions fitted = request.options;
    dropUnknownNames(fitted, *model);
    for (const auto& [edit, search] : open) {
      search->wanted = edit->namesIn(request.options);
      search->found.merge(edit->namesIn(fitted));
      search->known.merge(edit->known(*model, fitted));
    }
  }
  for (const auto& [key, search] : searches) {
    const auto& [origin, edit] = key;
    for (const std::string& name : search.wanted) {
      if (search.found.contains(name)) continue;
      surgery::refuseName(fmt::format("{}--{}", origin, edit->flag),
                          fmt::format("model with the {}", edit->what), name,
                          {search.known.begin(), search.known.end()});
    }
  }
}

}  // namespace onnxopt::cli
