#include "tests/support/exit_networks.h"

#include <catch2/catch_test_macros.hpp>
#include <random>

#include "ir/clone.h"
#include "ir/invariants.h"
#include "ir/io/load.h"
#include "ir/io/save.h"
#include "passes/measure/comparison.h"
#include "tests/support/reference_session.h"

namespace onnxopt::testing::exits {

std::unique_ptr<Model> network(const std::string& graph, int opset) {
  auto model = parseModelText(R"(<ir_version: 8, opset_import: ["": )" + std::to_string(opset) +
                              "]> g " + graph);
  std::vector<Value*> weights;
  for (Value* input : model->graph().inputs()) {
    if (!input->name.starts_with("w_")) continue;
    weights.push_back(input);
    const TensorPtr tensor = noise(*constantsOf(*input->shape()), static_cast<int>(weights.size()));
    input->replaceAllUsesWith(model->addConstant(tensor, input->name));
  }
  model->graph().eraseInputs(weights);
  return model;
}

std::string repeat(const std::string& text, int first, int last) {
  std::string result;
  for (int i = first; i <= last; ++i) {
    for (const char c : text) {
      const size_t place = std::string_view("@#$").find(c);
      result += place == std::string_view::npos ? std::string(1, c)
                                                : std::to_string(i + static_cast<int>(place) - 1);
    }
    result += '\n';
  }
  return result;
}

TensorPtr noise(const Ints& dims, int seed) {
  std::mt19937 random(seed);
  std::vector<double> values(*elementCountOf(dims));
  for (double& value : values) value = (static_cast<double>(random() % 2001) / 1000) - 1;
  return Tensor::fromDoubles(DType::Float, dims, values);
}

TensorPtr floats(const std::vector<double>& values) {
  return Tensor::fromDoubles(DType::Float, {std::ssize(values)}, values);
}

PassOptions earlyExitOptions() {
  PassOptions options{.passes = {"default", "early-exit"}};
  options.checksNewNodes = true;
  return options;
}

Conversion::Conversion(std::unique_ptr<Model> model, const PassOptions& options)
    : before(cloneModel(*model)), report(runPasses(*model, options)) {
  checkInvariants(*model);
  const std::string saved = serializeModel(*model);
  after = parseModel(saved);
  for (const PassRecord& pass : runPasses(*parseModel(saved), {.passes = options.passes}).passes) {
    INFO("second run of " << pass.name);
    CHECK(pass.changes == 0);
  }
}

size_t Conversion::branches() const {
  size_t count = 0;
  for (const Node& node : after->graph().nodes()) count += node.is(Op::If) ? 1 : 0;
  REQUIRE(count == countOf(*after, Op::If));
  return count;
}

size_t Conversion::branchesRun(const NamedTensors& feed) const {
  const std::unique_ptr<Model> probed = cloneModel(*after);
  Graph& graph = probed->graph();
  std::map<std::string, bool> runsWhen;
  for (const Node& node : graph.nodes()) {
    if (!node.is(Op::If)) continue;
    const std::string name = "probe" + std::to_string(runsWhen.size());
    runsWhen[name] = node.subgraph("then_branch")->name == "early_exit_run";
    graph.addOutput(node.input(0), {name, {.type = {.dtype = DType::Bool}}});
  }
  const NamedTensors outputs = ReferenceSession(*probed).run(feed);
  size_t count = 0;
  for (const auto& [name, truth] : runsWhen) {
    count += (outputs.at(name)->toInts()->at(0) != 0) == truth ? 1 : 0;
  }
  return count;
}

size_t Conversion::compare(const NamedTensors& feed) const {
  const NamedTensors expected = ReferenceSession(*before).run(feed);
  const NamedTensors actual = ReferenceSession(*after).run(feed);
  REQUIRE(actual.size() == expected.size());
  for (const auto& [name, tensor] : expected) {
    INFO("output " << name);
    CHECK(compareTensors(*tensor, *actual.at(name), {1e-4, 1e-4}).mismatch == "");
  }
  return branchesRun(feed);
}

std::string Conversion::messages() const {
  std::string text;
  for (const std::string& note : report.notes) text += note + '\n';
  for (const std::string& warning : report.warnings) text += "warning: " + warning + '\n';
  return text;
}

size_t countOf(const Model& model, Op op) {
  size_t count = 0;
  forEachNode(model.graph(), [&](const Node& node) { count += node.is(op) ? 1 : 0; });
  return count;
}

}  // namespace onnxopt::testing::exits
