#pragma once

#include <catch2/catch_test_macros.hpp>
#include <memory>
#include <string>

#include "ir/clone.h"
#include "ir/io/load.h"
#include "ir/structure.h"
#include "passes/pipeline/registry.h"
#include "passes/verify/verify.h"

namespace onnxopt::testing {

/// `graph` is in ONNX's text syntax, from its list of inputs on.
inline std::unique_ptr<Model> modelWithGraph(const std::string& graph, int opset = 21) {
  return parseModelText(R"(<ir_version: 10, opset_import: ["ai.onnx.ml": 3, "": )" +
                        std::to_string(opset) + "]> g " + graph);
}

/// Makes the last input of `model` a constant of distinct floats.
inline void fillLastInput(Model& model) {
  Value* input = model.graph().inputs().back();
  const Ints dims = *constantsOf(*input->shape());
  std::vector<double> numbers(*elementCountOf(dims));
  for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = static_cast<double>(i % 251) / 256 - 0.5;
  input->replaceAllUsesWith(
      model.addConstant(Tensor::fromDoubles(input->dtype(), dims, numbers), input->name));
  model.graph().eraseInputs({&input, 1});
}

/// The operators of `model` in order, those of a subgraph before its owner: "Add Neg".
inline std::string operatorsOf(const Model& model) {
  std::string text;
  forEachNode(model.graph(),
              [&](const Node& node) { text += (text.empty() ? "" : " ") + node.opName().type; });
  return text;
}

inline uint64_t constantBytesOf(const Model& model) {
  uint64_t bytes = 0;
  for (const Value* constant : model.constants()) bytes += constant->constant()->byteSize();
  return bytes;
}

/// Runs the passes, and requires that ONNX Runtime gives the same results as before.
inline PassReport runAndCompare(Model& model, const PassOptions& options) {
  const auto original = cloneModel(model);
  PassReport report = runPasses(model, options);
  const Verdict verdict = compareModels(*original, model, {}, {});
  INFO(verdict.failure);
  REQUIRE(verdict.passed);
  return report;
}

}  // namespace onnxopt::testing
