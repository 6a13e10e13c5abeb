#include "passes/fuse/einsum.h"

#include <fmt/format.h>

#include <catch2/catch_test_macros.hpp>
#include <catch2/generators/catch_generators.hpp>

#include "ir/invariants.h"
#include "ir/io/load.h"
#include "ir/shape/inference.h"
#include "ir/structure.h"
#include "passes/verify/verify.h"

namespace onnxopt::fuse {
namespace {

std::unique_ptr<Model> einsumModel(std::string_view equation, std::string_view inputs,
                                   std::string_view operands) {
  auto model = parseModelText(fmt::format(
      R"(<ir_version: 8, opset_import: ["" : 17]>
         g ({}) => (float[] y) {{ y = Einsum<equation = "{}">({}) }})",
      inputs, equation, operands));
  inferTypes(*model);
  return model;
}

TEST_CASE("an Einsum that is spelled out gives the same results") {
  const auto [equation, inputs, operands] = GENERATE(table<std::string, std::string, std::string>({
      {"ijk->ki", "float[N,3,M] a", "a"},
      {"i,i->", "float[N] a, float[N] b", "a, b"},
      {"i,j->ji", "float[N] a, float[M] b", "a, b"},
      {"k,bkj->bj", "float[4] a, float[N,4,M] b", "a, b"},
      {"bik,k->ib", "float[N,M,4] a, float[4] b", "a, b"},
      {"bsd,dhk->bhsk", "float[N,M,4] a, float[4,2,3] b", "a, b"},
      {"bhsk,hkd->bsd", "float[N,2,M,3] a, float[2,3,4] b", "a, b"},
      {"...ik,kl,jlm->...ij", "float[N,2,3] a, float[3,4] b, float[M,4,2] c", "a, b, c"},
      {"ik,kj->ij", "float[2,3] a, float[1,4] b", "a, b"},
  }));
  INFO(equation);
  const auto model = einsumModel(equation, inputs, operands);
  const Node& einsum = *model->graph().firstNode();
  Builder builder(model->graph());
  Value* result = decomposeEinsum(einsum, builder);
  REQUIRE(result != nullptr);
  einsum.output()->replaceAllUsesWith(result);
  eraseDeadCode(*model);
  checkInvariants(*model);
  CHECK(compareModels(*einsumModel(equation, inputs, operands), *model, {}, {}, {}).failure == "");
}

TEST_CASE("a diagonal is not spelled out") {
  const auto model = einsumModel("ii->i", "float[3,3] a", "a");
  Builder builder(model->graph());
  CHECK(decomposeEinsum(*model->graph().firstNode(), builder) == nullptr);
  CHECK(model->graph().nodeCount() == 1);
}

}  // namespace
}  // namespace onnxopt::fuse
