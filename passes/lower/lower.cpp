#include "passes/lower/lower.h"

#include <absl/algorithm/container.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "ir/census.h"
#include "ir/structure.h"
#include "ir/support/error.h"
#include "ir/support/suggest.h"
#include "passes/framework/options.h"
#include "passes/framework/rule.h"
#include "passes/lower/decompositions.h"
#include "passes/lower/replace_nodes.h"

namespace onnxopt::lower {
namespace {

bool isAvoided(const Node& node) {
  return isStandard(node.op()) && node.model().avoidedOps[static_cast<size_t>(node.op())];
}

void checkOperatorNames(const std::vector<std::string>& names, const Model& model) {
  std::vector<std::string> known;
  for (const Op op : opsWhere(isStandard)) known.emplace_back(nameOf(op));
  for (const auto& [name, count] : countOperators(model)) known.push_back(name);
  for (const std::string& name : names) {
    if (absl::c_contains(known, name) || name.find("::") != std::string::npos) continue;
    throw UsageError(fmt::format("--avoid-ops: there is no operator {}{}", quote(name),
                                 suggestion(name, known)));
  }
}

size_t decomposeAvoided(Model& model) {
  size_t changes = 0;
  for (const auto& [name, count] : replaceNodes(model, model.opset(), isAvoided, decompose))
    changes += count;
  return changes;
}

bool avoidsOperators(const PassOptions& options) { return !options.avoidOps.empty(); }

}  // namespace

void requireNoneLeft(const std::vector<std::string>& avoided, const Model& model) {
  std::vector<std::string> left;
  for (const auto& [name, count] : countOperators(model)) {
    if (absl::c_contains(avoided, name))
      left.push_back(fmt::format("{} ({})", printable(name), count));
  }
  if (left.empty()) return;
  std::string example;
  forEachNode(model.graph(), [&](const Node& node) {
    if (example.empty() && absl::c_contains(avoided, node.opName().type))
      example = ", such as " + describe(node);
  });
  throw Error(fmt::format(
      "cannot avoid {}: no decomposition into other operators is known for these nodes{}",
      fmt::join(left, ", "), example));
}

Pass pass() {
  return {.name = "lower",
          .summary = "Decompose the operators that --avoid-ops names",
          .stage = Stage::Restructure,
          .trigger = Trigger::Option,
          .isRequested = avoidsOperators,
          .run = [](PassContext& context) {
            checkOperatorNames(context.options.avoidOps, context.model);
            return decomposeAvoided(context.model);
          }};
}

Pass finalPass() {
  return {.name = "finish-lowering",
          .summary = "Make sure that no operator of --avoid-ops is left",
          .stage = Stage::Finish,
          .trigger = Trigger::Option,
          .isRequested = avoidsOperators,
          .run = [](PassContext& context) {
            // Saving would add these Identity nodes unseen.
            separateOutputs(context.model.graph());
            const size_t changes = decomposeAvoided(context.model);
            separateOutputs(context.model.graph());
            requireNoneLeft(context.options.avoidOps, context.model);
            return changes;
          }};
}

}  // namespace onnxopt::lower
