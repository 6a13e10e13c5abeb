#include "tests/random/generator.h"

#include <map>

#include "ir/io/load.h"
#include "ir/io/save.h"
#include "ir/structure.h"
#include "ir/support/error.h"
#include "tests/random/annotations.h"
#include "tests/random/mutator.h"
#include "tests/support/encoders.h"
#include "tests/support/exit_networks.h"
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

std::unique_ptr<Model> someEncoder(Random& random) {
  auto model = Encoder{.body = attentionLayer(), .opset = random.among({13, 17, 23})}.parse();
  model->graph().name = kEncoderName;
  return model;
}

/// Layers with a ramp each, of which nested selects choose the first that is sure.
std::unique_ptr<Model> someExitNetwork(Random& random) {
  const int layers = static_cast<int>(random.between(2, 3));
  std::string body = exits::repeat(
      "p# = MatMul(h@, w_layer)  h# = Tanh(p#)  r# = MatMul(h#, w_head)"
      "  best# = ReduceMax<axes = [1]>(r#)  sure# = Greater(best#, bar)",
      1, layers);
  body += exits::repeat("y# = Identity(r#)", layers, layers);
  for (int layer = layers - 1; layer >= 1; --layer)
    body += exits::repeat("y# = Where(sure#, r#, y$)", layer, layer);
  auto model = exits::network(
      "(float[N,64] h0, float[64,64] w_layer, float[64,4] w_head) => (float[N,4] y1) <float bar = "
      "{" +
      std::to_string(random.between(0, 6)) + ".1}> {" + body + "}");
  model->graph().name = kExitNetworkName;
  return model;
}

/// As exporters do that call every dynamic axis `None`.
void giveAxesOneName(Model& model) {
  for (Value* input : model.graph().inputs()) {
    if (!input->declared->type.shape) continue;
    for (Dim& dim : *input->declared->type.shape) {
      if (!dim.isConstant()) dim = model.dims().symbol("N");
    }
    input->declared->typeProto.clear();
  }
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
  if (seeds_.empty()) throw Error("no rule tests to mutate; run this from the project's root");
}

std::unique_ptr<Model> Generator::generate(Random& random) const {
  const bool grown = random.oneIn(2);
  std::unique_ptr<Model> model;
  if (grown) {
    model = modelWithOnlyInputs(random);
  } else if (random.oneIn(10)) {
    model = random.oneIn(2) ? someEncoder(random) : someExitNetwork(random);
  } else {
    model = parseModel(random.among(random.among(seeds_)));
  }
  // Annotations inside would contradict the mutations.
  forEachNode(model->graph(), [](const Node& node) {
    for (Value* output : node.outputs()) {
      if (output != nullptr) output->declared.reset();
    }
  });
  if (grown) growFromInputs(*model, random);
  mutate(*model, random, grown ? random.between(0, 1) : random.between(1, 3));
  if (!random.oneIn(10)) eraseDeadCode(*model);
  if (random.oneIn(8) && model->graph().name != kEncoderName) giveAxesOneName(*model);
  return model;
}

}  // namespace onnxopt::testing
