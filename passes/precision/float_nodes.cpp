#include "passes/precision/float_nodes.h"

#include <absl/container/flat_hash_map.h>
#include <fmt/format.h>

#include <algorithm>

#include "ir/clone.h"
#include "ir/shape/inference.h"
#include "ir/support/error.h"
#include "ir/support/suggest.h"

namespace onnxopt::precision {
namespace {

template <typename Visit>
void forEachNameOf(const Node& node, Visit visit) {
  visit(node.name);
  visit(node.opName().type);
  for (const Value* result : node.outputs()) {
    if (result != nullptr) visit(result->name);
  }
  for (const Use& use : node.operands()) {
    if (use.value() != nullptr && use.value()->isConstant()) visit(use.value()->name);
  }
}

[[noreturn]] void refuseName(const Model& model, const std::string& name) {
  std::vector<std::string> known;
  forEachNode(model.graph(), [&](const Node& node) {
    forEachNameOf(node, [&](const std::string& each) { known.push_back(each); });
  });
  const std::string hint = suggestion(name, known);
  throw UsageError(fmt::format(
      "--keep-precision: the optimized model has no node, weight or operator {}{}{} If a pass "
      "merged that node into another, name it in --keep-nodes",
      quote(name), hint, hint.empty() ? "." : ""));
}

}  // namespace

void FloatNodes::keep(const Node& node, KeepFloat level) {
  if (node.id() >= levels_.size()) levels_.resize(node.model().nodeIdLimit());
  levels_[node.id()] = std::max(levels_[node.id()], level);
}

FloatNodes nodesNamed(const Model& model, std::span<const std::string> names) {
  FloatNodes kept;
  if (names.empty()) return kept;
  // One list may serve many models, so an operator need not occur.
  absl::flat_hash_map<std::string, bool> isKnown;
  for (const std::string& name : names) isKnown[name] = findOp(name) != Op::Opaque;
  isKnown.erase("");
  forEachNode(model.graph(), [&](const Node& node) {
    forEachNameOf(node, [&](const std::string& name) {
      auto found = isKnown.find(name);
      // The summary shows a name with its control characters escaped.
      if (found == isKnown.end()) found = isKnown.find(printable(name));
      if (found == isKnown.end()) return;
      found->second = true;
      kept.keep(node, KeepFloat::Everything);
      for (const Graph* subgraph : node.subgraphs())
        forEachNode(*subgraph, [&](const Node& inner) { kept.keep(inner, KeepFloat::Everything); });
    });
  });
  for (const std::string& name : names) {
    if (!name.empty() && !isKnown[name]) refuseName(model, name);
  }
  return kept;
}

std::vector<Node*> nodesOf(const Model& model) {
  std::vector<Node*> nodes;
  forEachNode(model.graph(), [&](Node& node) { nodes.push_back(&node); });
  return nodes;
}

TrialModel::TrialModel(const Model& original, const FloatNodes& originalKept)
    : model(cloneModel(original)), copies(original.nodeIdLimit()) {
  inferTypes(*model);
  const std::vector<Node*> inOrder = nodesOf(*model);
  size_t position = 0;
  forEachNode(original.graph(), [&](const Node& node) {
    copies[node.id()] = inOrder[position++];
    kept.keep(*copies[node.id()], originalKept.of(node));
  });
}

}  // namespace onnxopt::precision
