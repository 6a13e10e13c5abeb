#include "passes/cleanup/inline_functions.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <fmt/format.h>

#include <algorithm>

#include "ir/clone.h"
#include "ir/invariants.h"
#include "ir/shape/schema_inference.h"
#include "ir/support/error.h"

namespace onnxopt::cleanup {
namespace {

// What inlining may add to the whole model, in plain nodes. A few functions that each call the next
// twice would otherwise fill the memory.
constexpr size_t kFreeInlinedNodes = 250'000;
constexpr size_t kInlinedNodesPerStoredNode = 32;
constexpr int kDeepestCall = 200;

/// A node with very many operands, or much text, counts as several.
size_t weightOf(const Node& node) {
  size_t bytes =
      node.name.size() + node.extras.size() + (32 * (node.inputCount() + node.outputCount()));
  for (const Value* output : node.outputs()) bytes += output != nullptr ? output->name.size() : 0;
  for (const auto& [name, value, extras] : node.attributes()) {
    const auto sizeOf = []<typename T>(const T& held) -> size_t {
      if constexpr (std::ranges::sized_range<T>) return std::as_bytes(std::span(held)).size();
      return 0;
    };
    bytes += name.size() + extras.size() + std::visit(sizeOf, value);
  }
  return 1 + (bytes / 1024);
}

class Inliner {
 public:
  Inliner(Model& model, PassReport& report)
      : model_(model),
        report_(report),
        budget_(kFreeInlinedNodes + (kInlinedNodesPerStoredNode * model.nodeIdLimit())),
        nodesLeft_(budget_) {
    for (const Function& function : model.functions) callees_[function.name].function = &function;
  }

  size_t run() {
    inlineCallsIn(model_.graph());
    return changes_ + eraseUncalledFunctions();
  }

 private:
  struct Callee {
    const Function* function = nullptr;
    /// The nodes that one call expands to.
    std::optional<size_t> size = {};
    bool isBeingMeasured = false;
    std::optional<bool> isInlinable = {};
  };

  Callee* calleeOf(const Node& node) {
    if (isStandard(node.opName().op)) return nullptr;
    const auto found = callees_.find(&node.opName());
    return found != callees_.end() ? &found->second : nullptr;
  }

  size_t expandedSize(Callee& callee, int depth) {
    if (callee.size) return *callee.size;
    if (std::exchange(callee.isBeingMeasured, true) || depth > kDeepestCall) {
      throw Error(fmt::format("the function {} calls itself, or calls are nested over {} deep",
                              quote(callee.function->name->type), kDeepestCall));
    }
    size_t size = 0;
    forEachNode(*callee.function->body, [&](const Node& node) {
      Callee* inner = calleeOf(node);
      size =
          std::min(size + weightOf(node) + (inner != nullptr ? expandedSize(*inner, depth + 1) : 0),
                   budget_ + 1);
    });
    return *(callee.size = size);
  }

  bool meansTheSameInTheModel(const Function& function) {
    bool same = true;
    forEachNode(*function.body, [&](const Node& node) {
      const OpName& name = node.opName();
      const auto own = std::ranges::find(function.opsets, name.domain, &OpsetImport::domain);
      if (own == function.opsets.end() || calleeOf(node) != nullptr) return;
      const std::optional<int64_t> outer = model_.opset(name.domain);
      if (!outer) {
        same &= !name.domain.empty() || own->version <= kNewestOpset;
      } else if (*outer != own->version) {
        same &= hasSameDefinition(node, own->version, *outer);
      }
    });
    return same;
  }

  bool isInlinable(Callee& callee) {
    if (callee.isInlinable == false) return false;
    const bool fits = expandedSize(callee, 0) <= nodesLeft_;
    if (fits && callee.isInlinable) return true;
    const char* obstacle = !fits ? "the model would grow by too many nodes"
                           : !meansTheSameInTheModel(*callee.function)
                               ? "its opset differs from the model's"
                               : nullptr;
    if (obstacle != nullptr) {
      report_.warnings.push_back(fmt::format("the function {} was not inlined, because {}",
                                             quote(callee.function->name->type), obstacle));
    } else {
      for (const OpsetImport& import : callee.function->opsets) {
        if (!model_.opset(import.domain)) model_.opsets.push_back(import);
      }
    }
    return *(callee.isInlinable = obstacle == nullptr);
  }

  void inlineCallsIn(Graph& graph) {
    for (Node* node = graph.firstNode(); node != nullptr;) {
      Callee* callee = calleeOf(*node);
      if (callee != nullptr && !node->isPinned() && isInlinable(*callee)) {
        // Go on with the inlined nodes, which may be calls too.
        const Node* previous = node->previous();
        inlineCall(*node, *callee->function);
        node = previous != nullptr ? previous->next() : graph.firstNode();
        continue;
      }
      for (Graph* subgraph : node->subgraphs()) inlineCallsIn(*subgraph);
      checkSignature(*node);
      node = node->next();
    }
  }

  void inlineCall(Node& call, const Function& function) {
    const Graph& body = *function.body;
    forEachNode(body,
                [&](const Node& node) { nodesLeft_ -= std::min(weightOf(node), nodesLeft_); });
    Cloner cloner(model_);
    for (size_t i = 0; i < body.inputs().size(); ++i) cloner.map(body.inputs()[i], call.input(i));
    cloner.resolveReference = [&](const AttributeReference& reference) -> const Attribute* {
      if (const Attribute* given = call.findAttribute(reference.name)) return given;
      const auto fallback =
          std::ranges::find(function.attributeDefaults, reference.name, &Attribute::name);
      return fallback != function.attributeDefaults.end() ? &*fallback : nullptr;
    };
    for (const Node& node : body.nodes()) {
      Node& copy = cloner.cloneNode(node, call.graph(), &call);
      if (!call.name.empty() && !copy.name.empty()) copy.name = call.name + "/" + copy.name;
    }
    for (size_t i = 0; i < call.outputCount(); ++i) {
      Value* output = call.output(i);
      if (output == nullptr || output->isUnused()) continue;
      Value* result = i < body.outputCount() ? cloner.lookup(body.output(i)) : nullptr;
      if (result == nullptr)
        throw Error(fmt::format("{} gets no output {} from its function", describe(call), i));
      if (!body.output(i)->isInput()) {
        result->name = output->name;
        if (output->declared != nullptr) result->declared = std::move(output->declared);
      }
      output->replaceAllUsesWith(result);
    }
    call.graph().eraseNode(call);
    ++changes_;
  }

  size_t eraseUncalledFunctions() {
    absl::flat_hash_set<const OpName*> used;
    absl::flat_hash_set<std::string_view> usedDomains{""};
    for (std::vector<const Graph*> pending{&model_.graph()}; !pending.empty();) {
      const Graph* graph = pending.back();
      pending.pop_back();
      forEachNode(*graph, [&](const Node& node) {
        if (!used.insert(&node.opName()).second) return;
        usedDomains.insert(node.opName().domain);
        if (const Callee* callee = calleeOf(node)) pending.push_back(callee->function->body);
      });
    }
    absl::flat_hash_set<std::string_view> functionDomains;
    for (const Function& function : model_.functions) functionDomains.insert(function.name->domain);
    // A model must import something.
    if (model_.opset("")) {
      std::erase_if(model_.opsets, [&](const OpsetImport& import) {
        return functionDomains.contains(import.domain) && !usedDomains.contains(import.domain);
      });
    }
    return std::erase_if(model_.functions,
                         [&](const Function& function) { return !used.contains(function.name); });
  }

  Model& model_;
  PassReport& report_;
  absl::flat_hash_map<const OpName*, Callee> callees_;
  size_t budget_;
  size_t nodesLeft_;
  size_t changes_ = 0;
};

}  // namespace

size_t inlineCalls(Model& model, PassReport& report) {
  return model.functions.empty() ? 0 : Inliner(model, report).run();
}

size_t inlineFunctions(PassContext& context) { return inlineCalls(context.model, context.report); }

}  // namespace onnxopt::cleanup
