#include "ir/ops/op.h"

#include <onnx/defs/schema.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <map>

#include "passes/framework/rule.h"

namespace onnxopt {
namespace {

/// Each operator's definitions in the default domain, oldest first.
std::map<std::string, std::map<int, onnx::OpSchema>> standardSchemas() {
  std::map<std::string, std::map<int, onnx::OpSchema>> schemas;
  for (const onnx::OpSchema& schema : onnx::OpSchemaRegistry::get_all_schemas_with_history()) {
    if (schema.domain().empty()) schemas[schema.Name()][schema.SinceVersion()] = schema;
  }
  return schemas;
}

bool givesOnlyBool(const onnx::OpSchema& schema) {
  const auto& types = schema.outputs().front().GetTypes();
  return types.size() == 1 && **types.begin() == "tensor(bool)";
}

TEST_CASE("The table has a row for each of libonnx's operators, and agrees with it", "[ops]") {
  const auto schemas = standardSchemas();
  REQUIRE(onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map().at("").second ==
          kNewestSchemaOpset);
  for (const auto& [name, versions] : schemas) {
    INFO(name);
    const Op op = findOp(name);
    REQUIRE(op != Op::Opaque);
    CHECK(firstOpset(op) == versions.begin()->first);
    for (const auto& [version, schema] : versions) {
      INFO("in opset " << version);
      CHECK(std::cmp_less_equal(minInputs(op), schema.min_input()));
      CHECK(std::cmp_less(weightIndex(op), std::max(schema.max_input(), 2)));
      if (const auto axis = schema.attributes().find("axis");
          axis != schema.attributes().end() && axis->second.default_value.has_i()) {
        CHECK(defaultAxis(op, version) == axis->second.default_value.i());
      }
      if (isUnaryElementwise(op)) CHECK(schema.max_input() == 1);
      if (isElementwise(op)) CHECK(schema.max_output() == 1);
      if (givesBool(op)) CHECK(givesOnlyBool(schema));
      if (keepsType(op)) CHECK(schema.outputs()[0].GetTypeStr() == schema.inputs()[0].GetTypeStr());
    }
    const onnx::OpSchema& newest = versions.rbegin()->second;
    CHECK(isReduction(op) == newest.attributes().contains("noop_with_empty_axes"));
    CHECK(isRandom(op) == (newest.attributes().contains("seed") && op != Op::Dropout));
  }
  for (const Op op : opsWhere(isStandard)) {
    INFO(nameOf(op));
    CHECK(schemas.contains(std::string(nameOf(op))) == (firstOpset(op) <= kNewestSchemaOpset));
  }
}

TEST_CASE("One name may have a row in each domain", "[ops]") {
  CHECK(findOp("Gelu") == Op::Gelu);
  CHECK(findOp("Gelu", kContribDomain) == Op::ContribGelu);
  CHECK(findOp("Gelu", "vendor") == Op::Opaque);
  CHECK(findOp("FastGelu") == Op::Opaque);
}

}  // namespace
}  // namespace onnxopt
