#include "tests/random/generator.h"

#include <map>

#include "ir/io/load.h"
#include "ir/io/save.h"
#include "ir/structure.h"
#include "tests/random/annotations.h"
#include "tests/random/mutator.h"
#include "tests/support/rule_file.h"

namespace onnxopt::testing {
namespace {

std::unique_ptr<Model> modelWithOnlyInputs(Random& random) {
  using enum DType;
  auto model = std::make_unique<Model>();
  model->irVersion = 10;
  model->opsets = {{"", random.among({7, 9, 10, 11, 12, 13, 14, 17, 17, 18, 20, 21, 23})}};
  const DType dtype = random.among({Float, Float, Float, Float, Float16, Double, Int64, Int32});
  const std::vector<Dim> sizes{1,
                               1,
                               2,
                               3,
                               4,
                               4,
                               6,
                               model->dims().symbol("N"),
                               model->dims().symbol("N"),
                               model->dims().symbol("M"),
                               Dim()};
  Dims shape(random.between(1, 4));
  for (Dim& dim : shape) dim = random.among(sizes);
  addDeclaredInput(model->graph(), "x", {dtype, shape});
  shape[random.below(shape.size())] = random.among(sizes);
  addDeclaredInput(model->graph(), "v", {dtype, shape});
  return model;
}

}  // namespace

Generator::Generator() {
  constexpr size_t kLargestSeed = 64 << 10;
  std::map<std::string, std::vector<std::string>> byRule;
  for (const std::filesystem::path& path : ruleFiles()) {
    for (const RuleCase& test : readRuleFile(path)) {
      const std::string bytes = serializeModel(*parseModelText(test.before));
      if (test.settings.contains("run") || bytes.size() > kLargestSeed) continue;
      byRule[test.settings.contains("rules") ? test.settings.at("rules") : path.string()].push_back(
          bytes);
    }
  }
  for (auto& [rule, models] : byRule) seeds_.push_back(std::move(models));
}

std::unique_ptr<Model> Generator::generate(Random& random) const {
  const bool grown = random.oneIn(2);
  std::unique_ptr<Model> model =
      grown ? modelWithOnlyInputs(random) : parseModel(random.among(random.among(seeds_)));
  // Annotations inside would contradict the mutations.
  forEachNode(model->graph(), [](const Node& node) {
    for (Value* output : node.outputs()) {
      if (output != nullptr) output->declared.reset();
    }
  });
  if (grown) growFromInputs(*model, random);
  mutate(*model, random, grown ? random.between(0, 1) : random.between(1, 3));
  if (!random.oneIn(10)) eraseDeadCode(*model);
  return model;
}

}  // namespace onnxopt::testing
