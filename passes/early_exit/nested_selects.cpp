#include "passes/early_exit/nested_selects.h"

#include <algorithm>
#include <tuple>

#include "ir/builder/builder.h"
#include "ir/ops/operands.h"
#include "passes/early_exit/analysis.h"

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
  if (a == nullptr || b == nullptr || !onlyRearranges(a->op()) || a->op() != b->op()) return false;
  const bool sameOperand = a->input(1) == b->input(1) ||
                           (intsOf(a->input(1)) && intsOf(a->input(1)) == intsOf(b->input(1)));
  // Adding or removing the same axes of size 1 does not change how two tensors broadcast.
  const bool movesSameAxes = (a->is(Op::Squeeze) || a->is(Op::Unsqueeze)) && axesOf(*a) &&
                             axesOf(*a) == axesOf(*b) && a->input(0)->rank() == b->input(0)->rank();
  return sameOperand && (movesSameAxes || sameShape(a->input(0), b->input(0))) &&
         sameAttributes(a->attributes(), b->attributes());
}

class Unnester {
 public:
  Unnester(Graph& graph, double leastFlops)
      : analysis_(graph, leastFlops), builder_(graph), visited_(flow_.size()) {}

  size_t run() {
    size_t count = 0;
    for (Step step = flow_.size(); step-- > 0;) {
      const std::vector<Link> chain = takeChainFrom(step);
      const auto savesWork = [&](const Link& link) {
        return analysis_.savings.tested(link.skipsRest) == link.skipsRest;
      };
      if (chain.size() < 2 || std::ranges::none_of(chain, savesWork)) continue;
      rewrite(chain);
      ++count;
    }
    return count;
  }

 private:
  bool isSelect(Step step) const {
    return !visited_[step] && flow_.node(step).is(Op::Where) && !analysis_.choices.at(step).empty();
  }

  /// The select that `choice` alone ignores, unless their conditions are one running flag already.
  std::optional<Step> nestedIn(Step step, const Choice& choice) const {
    const Value* rest = flow_.node(step).input(choice.ignored);
    const std::optional<Step> inner = flow_.producerOf(rest);
    if (!inner || !rest->hasOneUse() || !isSelect(*inner)) return std::nullopt;
    const ConditionId other = analysis_.choices.at(*inner).front().condition;
    return analysis_.choices.firstFlagOf(other) != analysis_.choices.firstFlagOf(choice.condition)
               ? inner
               : std::nullopt;
  }

  std::vector<Link> takeChainFrom(Step head) {
    std::vector<Link> chain;
    for (std::optional<Step> step = head; step && isSelect(*step);) {
      visited_[*step] = true;
      const Choice& onward =
          *std::ranges::max_element(analysis_.choices.at(*step), {}, [&](const Choice& choice) {
            return std::pair(nestedIn(*step, choice).has_value(),
                             analysis_.savings.of(choice.condition));
          });
      chain.push_back({&flow_.node(*step), onward.ignored, onward.condition});
      step = nestedIn(*step, onward);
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
      if (link.rest != head.rest) own = once(Op::Not, {own});
      flag = i == 0 ? own : combine(swapped ? Op::And : Op::Or, flag, own, kMostSharedViews);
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

  Analysis analysis_;
  const DataFlow& flow_ = analysis_.flow;
  Builder builder_;
  std::vector<bool> visited_;
  absl::flat_hash_map<std::tuple<Op, const Value*, const Value*>, Value*> built_;
};

}  // namespace

size_t unnestSelects(Graph& graph, double leastFlops) { return Unnester(graph, leastFlops).run(); }

}  // namespace onnxopt::early_exit
