#include "passes/early_exit/nested_selects.h"

#include <algorithm>
#include <tuple>

#include "ir/shape/operands.h"
#include "passes/builder.h"
#include "passes/early_exit/savings.h"

namespace onnxopt::early_exit {
namespace {

constexpr int kMostSharedViews = 4;

/// One Where of a chain. Input `rest` holds the later ramps, and the other side this ramp.
struct Link {
  Node* where;
  size_t rest;
  ConditionId skipsRest;

  Value* answer() const { return where->input(3 - rest); }
};

/// Whether two nodes move the elements of two tensors in the same way.
bool isSameView(const Node* a, const Node* b) {
  if (a == nullptr || b == nullptr || !rearranges(a->op()) || a->op() != b->op()) return false;
  const bool sameOperand = a->input(1) == b->input(1) ||
                           (intsOf(a->input(1)) && intsOf(a->input(1)) == intsOf(b->input(1)));
  return sameOperand && sameShape(a->input(0), b->input(0)) &&
         sameAttributes(a->attributes(), b->attributes());
}

class Unnester {
 public:
  Unnester(Graph& graph, double leastFlops)
      : flow_(graph), choices_(flow_), savings_(flow_, choices_, leastFlops), builder_(graph) {}

  size_t run() {
    size_t count = 0;
    for (Step step = flow_.size(); step-- > 0;) {
      const std::vector<Link> chain = chainFrom(step);
      if (chain.size() < 2) continue;
      rewrite(chain);
      ++count;
    }
    return count;
  }

 private:
  std::optional<Link> linkAt(std::optional<Step> step) const {
    if (!step || choices_.at(*step).empty()) return std::nullopt;
    Node& node = flow_.node(*step);
    if (node.isErased() || !node.is(op::Where)) return std::nullopt;
    const Choice& richer = *std::ranges::max_element(
        choices_.at(*step), {},
        [&](const Choice& choice) { return savings_.of(choice.condition); });
    return Link{&node, richer.ignored, richer.condition};
  }

  std::vector<Link> chainFrom(Step step) const {
    std::optional<Link> link = linkAt(step);
    if (!link || savings_.tested(link->skipsRest) != link->skipsRest) return {};
    std::vector<Link> chain;
    while (link) {
      chain.push_back(*link);
      const Value* rest = link->where->input(link->rest);
      const Value* lineage = choices_.lineageOf(link->skipsRest);
      link = rest->hasOneUse() ? linkAt(flow_.producerOf(rest)) : std::nullopt;
      // These two conditions are steps of one running flag already.
      if (link && choices_.lineageOf(link->skipsRest) == lineage) break;
    }
    return chain;
  }

  void rewrite(const std::vector<Link>& chain) {
    const Link& head = chain.front();
    builder_.setInsertionPoint(flow_.graph(), head.where);
    // With the sides swapped, the running flag says who is still going.
    const bool swapped = head.rest == 1;
    Value* flag = nullptr;
    Value* result = head.answer();
    for (size_t i = 0; i < chain.size(); ++i) {
      const Link& link = chain[i];
      Value* own = link.where->input(0);
      if (link.rest != head.rest) own = once(op::Not, {own});
      flag = i == 0 ? own : combine(swapped ? op::And : op::Or, flag, own, kMostSharedViews);
      Value* later = i + 1 < chain.size() ? chain[i + 1].answer() : link.where->input(link.rest);
      const Values inputs{flag, swapped ? later : result, swapped ? result : later};
      result = builder_.createLike(*link.where, inputs).output();
    }
    result->name = head.where->output()->name;
    head.where->output()->replaceAllUsesWith(result);
    for (const Link& link : chain) flow_.graph().eraseNode(*link.where);
  }

  /// Combines beneath equal views, so that chains for the logits and for the ramp's number, whose
  /// flags differ by an Unsqueeze, share one running flag.
  Value* combine(Op op, Value* a, Value* b, int views) {
    if (views == 0 || !isSameView(a->producer(), b->producer())) return once(op, {a, b});
    const Node& view = *a->producer();
    Values inputs = view.inputs();
    inputs[0] = combine(op, inputs[0], b->producer()->input(0), views - 1);
    return builder_.create(view.op(), inputs, view.attributes());
  }

  Value* once(Op op, const Values& inputs) {
    Value*& result = built_[{op, inputs.front(), inputs.back()}];
    if (result == nullptr) result = builder_.create(op, inputs);
    return result;
  }

  DataFlow flow_;
  Choices choices_;
  Savings savings_;
  Builder builder_;
  absl::flat_hash_map<std::tuple<Op, const Value*, const Value*>, Value*> built_;
};

}  // namespace

size_t unnestSelects(Graph& graph, double leastFlops) { return Unnester(graph, leastFlops).run(); }

}  // namespace onnxopt::early_exit
