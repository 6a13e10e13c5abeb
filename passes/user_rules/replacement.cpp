#include "passes/user_rules/replacement.h"

#include <fmt/format.h>

#include <algorithm>

#include "ir/clone.h"
#include "ir/invariants.h"
#include "ir/ops/redefinitions.h"
#include "ir/opset/schema_check.h"
#include "ir/shape/inference.h"
#include "ir/structure.h"
#include "ir/support/error.h"

namespace onnxopt::user_rules {
namespace {

/// Nodes are matched and copied as they are written, so `node`, which stands in the model for one
/// of `function`, must mean the same in the opsets of both.
void requireSameMeaning(const Node& node, const Function& function) {
  const OpName& name = node.opName();
  const int64_t own = versionIn(function, name.domain);
  const int64_t outer = node.model().opset(name.domain).value_or(own);
  if (name.domain.empty() ? !isRedefinedBetween(node, own, outer) : own == outer) return;
  throw Error(fmt::format("its {} is of opset {}, and may mean something else in the model's {}",
                          quote(name.type), own, outer));
}

void requireSameType(const Value& old, const Value& replacement) {
  const auto mayEqual = [](Dim a, Dim b) { return !a.isConstant() || !b.isConstant() || a == b; };
  const bool dtypesDiffer =
      old.type.isTensor() && replacement.type.isTensor() && old.dtype() != replacement.dtype();
  const bool shapesDiffer = old.rank() && replacement.rank() &&
                            !std::ranges::equal(*old.shape(), *replacement.shape(), mayEqual);
  if (!dtypesDiffer && !shapesDiffer) return;
  throw Error(fmt::format("it would turn {} from {} into {}", quote(old.name),
                          printable(toString(old.type)), printable(toString(replacement.type))));
}

class Replacer {
 public:
  Replacer(const UserRule& rule, const Match& match, Rewriter& rewriter)
      : rule_(rule),
        match_(match),
        rewriter_(rewriter),
        root_(*match.nodes.front()),
        cloner_(rewriter.model()) {}

  std::vector<Node*> run() && {
    const Graph& pattern = *rule_.pattern->body;
    const Graph& body = *rule_.replacement->body;
    for (const Node* node : match_.nodes) requireSameMeaning(*node, *rule_.pattern);
    for (size_t i = 0; i < body.inputs().size(); ++i)
      cloner_.map(body.inputs()[i], match_.valueFor(pattern.inputs()[i]));
    cloner_.resolveReference = [&](const AttributeReference& reference) -> const Attribute* {
      const std::optional<Attribute>* bound = match_.attributeFor(reference.name);
      return bound != nullptr && bound->has_value() ? &**bound : nullptr;
    };
    for (const Node& node : body.nodes()) copy(node);
    for (size_t i = 0; i < body.outputCount(); ++i)
      substitute(*match_.valueFor(pattern.output(i)), *cloner_.lookup(body.output(i)));
    return std::move(created_);
  }

 private:
  void copy(const Node& original) {
    Model& model = rewriter_.model();
    const std::string& domain = original.opName().domain;
    if (!model.opset(domain))
      model.opsets.push_back({domain, versionIn(*rule_.replacement, domain)});
    if (const int needed = firstOpset(knownOp(original));
        domain.empty() && model.opset() < needed) {
      throw Error(fmt::format("the model's opset {} has no {}; convert it with --opset {}",
                              model.opset(), original.opName().type, needed));
    }
    Node& node = cloner_.cloneNode(original, root_.graph(), &root_);
    checkSignature(node);
    if (node.is(Op::Constant)) return lift(node, original);
    node.name = root_.name.empty() ? "" : root_.name + "/" + node.opName().type;
    for (Value* result : node.outputs()) {
      if (result == nullptr) continue;
      result->name.clear();
      rewriter_.released(result);
    }
    requireSameMeaning(node, *rule_.replacement);
    refineTypes(node);
    if (const std::string fault = schemaViolation(node, model.opset()); !fault.empty()) {
      throw Error(
          fmt::format("in the model's opset {}, {} {}", model.opset(), node.opName().type, fault));
    }
    rewriter_.changed(node);
    created_.push_back(&node);
  }

  void lift(Node& constant, const Node& original) {
    TensorPtr tensor = tensorOfConstantNode(constant);
    if (tensor == nullptr) throw Error(describe(original) + " gets no value that it can hold");
    cloner_.map(original.output(), rewriter_.constant(std::move(tensor)));
    constant.graph().eraseNode(constant);
  }

  void substitute(Value& old, Value& replacement) {
    requireSameType(old, replacement);
    // Inference knows nothing of a custom operator but what its results are declared to be.
    if (!replacement.type.isKnown() && replacement.producer() != nullptr) {
      replacement.type = old.type;
      replacement.declared = std::make_unique<Annotation>(old.type);
    }
    rewriter_.replace(&old, &replacement);
  }

  const UserRule& rule_;
  const Match& match_;
  Rewriter& rewriter_;
  Node& root_;
  Cloner cloner_;
  std::vector<Node*> created_;
};

}  // namespace

std::vector<Node*> replaceMatch(const UserRule& rule, const Match& match, Rewriter& rewriter) {
  try {
    return Replacer(rule, match, rewriter).run();
  } catch (const Error& error) {
    throw Error(fmt::format("rule {} matches {}, but {}", quote(rule.name),
                            describe(*match.nodes.front()), error.what()));
  }
}

}  // namespace onnxopt::user_rules
