#include "passes/user_rules/matcher.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "ir/structure.h"
#include "passes/user_rules/default_attributes.h"

namespace onnxopt::user_rules {
namespace {

/// Each commutative node doubles the ways to try, though nearly all fail at once.
constexpr int kMostMatchSteps = 10'000;
constexpr size_t kMostAncestors = 256;

bool takesEitherOrder(const Node& node) {
  const Op op = node.op();
  return node.inputCount() == 2 &&
         (isCommutative(op) || op == Op::Max || op == Op::Min || op == Op::Sum || op == Op::Mean);
}

bool sameOrBothAbsent(const std::optional<Attribute>& a, const std::optional<Attribute>& b) {
  return a && b ? sameValue(*a, *b) : !a && !b;
}

bool areEqualConstants(const Value& a, const Value& b) {
  return a.constant() != nullptr && b.constant() != nullptr &&
         sameContents(*a.constant(), *b.constant());
}

/// `tensor` as the attribute `name` of a Constant node would hold it, if that can.
std::optional<Attribute> asConstantAttribute(const std::string& name, const TensorPtr& tensor) {
  if (name == "value") return Attribute{name, tensor};
  const bool isList = name.ends_with('s');
  if (tensor->isMissing() || tensor->rank() != (isList ? 1U : 0U)) return std::nullopt;
  if (name.starts_with("value_int") && tensor->dtype() == DType::Int64) {
    const Ints numbers = *tensor->toInts();
    return isList ? Attribute{name, numbers} : Attribute{name, numbers.front()};
  }
  if (!name.starts_with("value_float") || tensor->dtype() != DType::Float) return std::nullopt;
  const std::vector<double> wide = *tensor->toDoubles();
  const std::vector<float> numbers(wide.begin(), wide.end());
  return isList ? Attribute{name, numbers} : Attribute{name, numbers.front()};
}

/// Walks from the root towards the inputs, and backtracks over the order of operands.
class Matcher {
 public:
  Matcher(const UserRule& rule, Node& root) : rule_(rule), root_(root) {}

  std::optional<Match> run() && {
    return matchFrom(0) ? std::optional(std::move(match_)) : std::nullopt;
  }

 private:
  bool matchFrom(size_t index) {
    if (index == rule_.nodes.size()) return isSelfContained() && !wouldFormCycle();
    const Node& wanted = *rule_.nodes[index];
    Node* node = index == 0 ? &root_ : candidateFor(wanted);
    if (node == nullptr || --steps_ < 0 || !isSameOperator(wanted, *node)) return false;
    const size_t valueCount = match_.values.size();
    const size_t attributeCount = match_.attributes.size();
    match_.nodes.push_back(node);
    for (const bool swapped : {false, true}) {
      if (swapped && !takesEitherOrder(*node)) break;
      if (bindResults(wanted, *node) && bindOperands(wanted, *node, swapped) &&
          bindAttributes(wanted, *node) && matchFrom(index + 1)) {
        return true;
      }
      match_.values.resize(valueCount);
      match_.attributes.resize(attributeCount);
    }
    match_.nodes.pop_back();
    return false;
  }

  /// A reader of `wanted` has been matched before it.
  Node* candidateFor(const Node& wanted) const {
    for (const Value* result : wanted.outputs()) {
      if (const Value* bound = match_.valueFor(result)) return bound->producer();
    }
    return nullptr;
  }

  bool isSameOperator(const Node& wanted, const Node& node) const {
    const OpName& a = wanted.opName();
    const OpName& b = node.opName();
    return a.type == b.type && a.domain == b.domain && a.overload == b.overload &&
           !node.isPinned() && !node.hasSubgraphs() && &node.graph() == &root_.graph();
  }

  bool bindResults(const Node& wanted, const Node& node) {
    for (size_t i = 0; i < std::max(wanted.outputCount(), node.outputCount()); ++i) {
      if (!bind(wanted.output(i), node.output(i))) return false;
    }
    return true;
  }

  bool bindOperands(const Node& wanted, const Node& node, bool swapped) {
    for (size_t i = 0; i < std::max(wanted.inputCount(), node.inputCount()); ++i) {
      if (!bind(wanted.input(i), node.input(swapped && i < 2 ? 1 - i : i))) return false;
    }
    return true;
  }

  bool bind(const Value* wanted, Value* value) {
    if (wanted == nullptr || value == nullptr) return wanted == nullptr && value == nullptr;
    if (const Node* producer = wanted->producer(); producer && knownOp(*producer) == Op::Constant)
      return value->constant() != nullptr && bindConstant(*producer, value->constant());
    if (const Value* bound = match_.valueFor(wanted))
      return bound == value || areEqualConstants(*bound, *value);
    match_.values.emplace_back(wanted, value);
    return true;
  }

  bool bindConstant(const Node& wanted, const TensorPtr& tensor) {
    if (const TensorPtr literal = tensorOfConstantNode(wanted))
      return sameContents(*literal, *tensor);
    for (const Attribute& attribute : wanted.attributes()) {
      const auto* reference = std::get_if<AttributeReference>(&attribute.value);
      const auto held = reference ? asConstantAttribute(attribute.name, tensor) : std::nullopt;
      if (held) return bindReference(*reference, held);
    }
    return false;
  }

  /// An attribute that the pattern does not mention must have its default, or the replacement would
  /// silently drop what it says.
  bool bindAttributes(const Node& wanted, const Node& node) {
    const std::string& domain = wanted.opName().domain;
    const auto agrees = [&](const Attribute& mentioned) {
      const auto want =
          attributeOrDefault(wanted, mentioned.name, versionIn(*rule_.pattern, domain));
      const auto have =
          attributeOrDefault(node, mentioned.name, node.model().opset(domain).value_or(0));
      const Attribute* given = wanted.findAttribute(mentioned.name);
      const auto* reference = given ? std::get_if<AttributeReference>(&given->value) : nullptr;
      return reference != nullptr ? bindReference(*reference, have) : sameOrBothAbsent(want, have);
    };
    return std::ranges::all_of(wanted.attributes(), agrees) &&
           std::ranges::all_of(node.attributes(), agrees);
  }

  bool bindReference(const AttributeReference& reference, const std::optional<Attribute>& value) {
    if (const auto* bound = match_.attributeFor(reference.name))
      return sameOrBothAbsent(*bound, value);
    match_.attributes.emplace_back(reference.name, value);
    return true;
  }

  bool isOutput(const Value* value) const {
    return std::ranges::any_of(match_.values, [&](const auto& binding) {
      return binding.second == value && binding.first->isGraphOutput();
    });
  }

  /// Whether only the match reads its inner values.
  bool isSelfContained() const {
    const auto isInside = [&](const Use& use) {
      return std::ranges::count(match_.nodes, &use.user()) > 0;
    };
    return std::ranges::all_of(match_.values, [&](const auto& binding) {
      const auto& [wanted, value] = binding;
      return wanted->isInput() || isOutput(value) || std::ranges::all_of(value->uses(), isInside);
    });
  }

  /// The replacement may compute every output from every input. A long search counts as a yes.
  bool wouldFormCycle() const {
    std::vector<const Value*> pending;
    pending.reserve(rule_.lateInputs.size());
    for (const Value* input : rule_.lateInputs) pending.push_back(match_.valueFor(input));
    absl::flat_hash_set<const Node*> seen;
    while (!pending.empty()) {
      const Value* value = pending.back();
      pending.pop_back();
      const Node* producer = value != nullptr ? value->producer() : nullptr;
      if (producer == nullptr) continue;
      if (isOutput(value) || producer->hasSubgraphs()) return true;
      if (!seen.insert(producer).second) continue;
      if (seen.size() + producer->inputCount() > kMostAncestors) return true;
      for (const Use& use : producer->operands()) pending.push_back(use.value());
    }
    return false;
  }

  const UserRule& rule_;
  Node& root_;
  Match match_;
  int steps_ = kMostMatchSteps;
};

}  // namespace

Value* Match::valueFor(const Value* value) const {
  const auto found = std::ranges::find(values, value, [](const auto& each) { return each.first; });
  return found != values.end() ? found->second : nullptr;
}

const std::optional<Attribute>* Match::attributeFor(std::string_view reference) const {
  const auto found =
      std::ranges::find(attributes, reference, [](const auto& each) { return each.first; });
  return found != attributes.end() ? &found->second : nullptr;
}

std::optional<Match> matchAt(const UserRule& rule, Node& root) { return Matcher(rule, root).run(); }

}  // namespace onnxopt::user_rules
