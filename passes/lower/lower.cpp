#include "passes/lower/lower.h"

#include <absl/algorithm/container.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "ir/census.h"
#include "ir/shape/inference.h"
#include "ir/structure.h"
#include "ir/support/error.h"
#include "ir/support/suggest.h"
#include "passes/framework/builder.h"
#include "passes/framework/options.h"
#include "passes/framework/rule.h"
#include "passes/lower/function_bodies.h"
#include "passes/lower/lowerings.h"

namespace onnxopt::lower {
namespace {

/// What spells out one operator may use another that is avoided, but such chains are short.
constexpr int kMostLoweringRounds = 8;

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

bool spellOut(Node& node) {
  Builder builder(node.graph(), &node);
  std::optional<Values> results = applyLowering(node, builder);
  if (!results) results = expandFunctionBody(node);
  if (!results) return false;
  for (size_t i = 0; i < node.outputCount(); ++i) {
    Value* output = node.output(i);
    if (output == nullptr) continue;
    Value* result = (*results)[i];
    if (result->producer() != nullptr && result->producer()->id() > node.id())
      result->name = output->name;
    output->replaceAllUsesWith(result);
  }
  node.graph().eraseNode(node);
  return true;
}

size_t spellOutAvoided(Model& model) {
  size_t changes = 0;
  for (int round = 0; round < kMostLoweringRounds && anyNode(model.graph(), isAvoided); ++round) {
    inferTypes(model);
    const size_t before = changes;
    forEachNode(model.graph(),
                [&](Node& node) { changes += isAvoided(node) && spellOut(node) ? 1 : 0; });
    if (changes == before) break;
    sortTopologically(model.graph());
    eraseDeadCode(model);
  }
  return changes;
}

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
  throw Error(
      fmt::format("cannot avoid {}: no spelling in other operators is known for these nodes{}",
                  fmt::join(left, ", "), example));
}

bool avoidsOperators(const PassOptions& options) { return !options.avoidOps.empty(); }

}  // namespace

Pass pass() {
  return {.name = "lower",
          .summary = "Spell out the operators that --avoid-ops names",
          .stage = Stage::Restructure,
          .trigger = Trigger::Option,
          .isRequested = avoidsOperators,
          .run = [](PassContext& context) {
            checkOperatorNames(context.options.avoidOps, context.model);
            return spellOutAvoided(context.model);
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
            const size_t changes = spellOutAvoided(context.model);
            separateOutputs(context.model.graph());
            requireNoneLeft(context.options.avoidOps, context.model);
            return changes;
          }};
}

}  // namespace onnxopt::lower
