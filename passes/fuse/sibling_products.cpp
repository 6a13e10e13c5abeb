#include "passes/fuse/sibling_products.h"

#include <algorithm>

#include "ir/ops/operands.h"
#include "ir/tensor/movement.h"
#include "passes/consumers/quantized_groups.h"
#include "passes/framework/match.h"
#include "passes/framework/options.h"
#include "passes/framework/rewriter.h"
#include "passes/fuse/affine.h"

namespace onnxopt::fuse {
namespace {

constexpr size_t kMostReaders = 64;
constexpr int kOrderHorizon = 64;
/// Larger products gain nothing from being merged, and joining their weights takes much memory.
constexpr uint64_t kMostMergedBytes = uint64_t{128} << 20;
/// A larger result leaves the cache, and splitting it then costs more than the calls that it saves.
constexpr double kMostResultElements = 1 << 18;
/// The zero point of MatMulInteger's weights.
constexpr size_t kWeightZeroPoint = 3;

using Siblings = std::vector<Node*>;

/// The axis of the weights that indexes the result's columns.
size_t columnAxisOf(const Node& product) { return product.intAttribute("transB", 0) == 0 ? 1 : 0; }

int64_t columnsOf(const Node& product) {
  return product.input(1)->constant()->dims()[columnAxisOf(product)];
}

/// The input that may have an element for each column: a bias or a zero point.
size_t columnInputOf(const Node& product) {
  return product.is(Op::MatMulInteger) ? kWeightZeroPoint : 2;
}

bool hasConstantColumns(const Node& product) {
  const TensorPtr& weights = product.input(1)->constant();
  if (weights == nullptr || weights->rank() != 2 || weights->elementCount() == 0) return false;
  const Value* perColumn = product.input(columnInputOf(product));
  if (perColumn == nullptr) return true;
  if (!isPerChannel(perColumn, 0)) return false;
  const int64_t count = perColumn->constant()->elementCount();
  return count == 1 || count == columnsOf(product);
}

bool areSiblings(const Node& a, const Node& b) {
  if (a.op() != b.op() || &a.graph() != &b.graph() || !hasConstantColumns(b) ||
      !sameAttributes(a.attributes(), b.attributes()) ||
      (a.is(Op::MatMulInteger) && a.input(2) != b.input(2))) {
    return false;
  }
  const size_t rowAxis = 1 - columnAxisOf(a);
  return a.input(1)->dtype() == b.input(1)->dtype() &&
         dimensionOf(a.input(1), rowAxis) == dimensionOf(b.input(1), rowAxis);
}

/// The products that share the input of `product`, itself included. Those near the input are in
/// the graph's order, which keeps Q next to K.
Siblings siblingsOf(const Node& product) {
  const Value* x = product.input(0);
  Siblings siblings;
  for (const Use& use : x->uses()) {
    if (use.index() == 0 && areSiblings(product, use.user())) siblings.push_back(&use.user());
  }
  std::ranges::sort(siblings, {}, &Node::id);
  auto unplaced = siblings.begin();
  Node* node = x->producer() != nullptr ? x->producer() : product.graph().firstNode();
  for (int i = 0; i < kOrderHorizon && node != nullptr && siblings.end() - unplaced > 1; ++i) {
    const auto found = std::find(unplaced, siblings.end(), node);
    if (found != siblings.end()) std::rotate(unplaced++, found, found + 1);
    node = node->next();
  }
  return siblings;
}

/// Two products become a product and a Split, which pays only if more can be done ahead of it.
bool savesNodes(const Siblings& siblings) {
  if (siblings.size() != 2) return siblings.size() > 2;
  const Node* a = soleReader(siblings[0]->output());
  const Node* b = soleReader(siblings[1]->output());
  if (a == nullptr || b == nullptr || a == b || a->op() != b->op()) return false;
  if (a->is(Op::Add)) {
    return isPerChannel(otherOperand(*a, siblings[0]->output()), 0) &&
           isPerChannel(otherOperand(*b, siblings[1]->output()), 0);
  }
  return a->is(Op::Cast) || (a->is(Op::Reshape) && a->output()->rank() == b->output()->rank() &&
                             dimensionOf(a->output(), -1) == dimensionOf(b->output(), -1));
}

/// Whether the merged result is too large even with every dynamic size at 1.
bool outgrowsCache(const Siblings& siblings) {
  double elements = 0;
  for (const Node* sibling : siblings) {
    if (const Dims* shape = sibling->output()->shape()) elements += product(*shape).estimate(1);
  }
  return elements > kMostResultElements;
}

/// The siblings' biases or zero points end to end, with zeros for those that have none.
TensorPtr joinedColumnInput(const Siblings& siblings) {
  const DType dtype = siblings[0]->input(1)->dtype();
  std::vector<TensorPtr> parts;
  for (const Node* sibling : siblings) {
    const Value* given = sibling->input(columnInputOf(*sibling));
    const TensorPtr part = given != nullptr ? given->constant() : Tensor::scalar(dtype, 0);
    parts.push_back(expanded(part->reshaped({part->elementCount()}), {columnsOf(*sibling)}));
    if (parts.back() == nullptr) return nullptr;
  }
  return concatenated(parts, 0);
}

/// Whether the siblings' bias or zero point serves the merged product as it is.
bool sharesColumnInput(const Siblings& siblings) {
  const size_t index = columnInputOf(*siblings[0]);
  const Value* first = siblings[0]->input(index);
  return (first == nullptr || first->constant()->elementCount() == 1) &&
         std::ranges::all_of(siblings, [&](const Node* n) { return n->input(index) == first; });
}

/// The products that do with the input of `other` what `siblings` do with theirs. Empty unless
/// there is one for each.
Siblings counterpartsOf(const Siblings& siblings, const Node& other) {
  const Value* x = other.input(0);
  if (x->useCount() > kMostReaders || !other.output()->rank()) return {};
  const Use::Range uses = x->uses();
  Siblings counterparts;
  for (const Node* sibling : siblings) {
    const auto isCounterpart = [&](const Use& use) {
      const Node& node = use.user();
      return node.op() == sibling->op() && &node.graph() == &other.graph() && use.index() == 0 &&
             sameAttributes(node.attributes(), sibling->attributes()) &&
             !isInQuantizedGroup(node) &&
             std::ranges::equal(node.operands().subspan(1), sibling->operands().subspan(1), {},
                                &Use::value, &Use::value) &&
             std::ranges::count(counterparts, &node) == 0;
    };
    const auto found = std::ranges::find_if(uses, isCounterpart);
    if (found == Use::Range::end()) return {};
    counterparts.push_back(&(*found).user());
  }
  return counterparts;
}

/// `siblings`, and their counterparts on other inputs, such as those in the other branch of a
/// merged decoder. Only all of them together release the weights.
std::vector<Siblings> groupsLike(const Siblings& siblings) {
  std::vector<Siblings> groups = {siblings};
  const Value* weights = siblings[0]->input(1);
  if (weights->useCount() > kMostReaders) return groups;
  for (const Use& use : weights->uses()) {
    const Node& other = use.user();
    const auto isKnown = [&](const Siblings& group) {
      return group[0]->input(0) == other.input(0) && &group[0]->graph() == &other.graph();
    };
    if (other.op() != siblings[0]->op() || std::ranges::any_of(groups, isKnown)) continue;
    if (Siblings group = counterpartsOf(siblings, other); !group.empty())
      groups.push_back(std::move(group));
  }
  return groups;
}

/// Whether `product` is an integer product as --precision writes it, with a fixed zero point and
/// computed scales. The runtime fuses those into it, unless a Split comes between.
bool fusesComputedScales(const Node& product) {
  if (!product.is(Op::MatMulInteger) || product.input(2) == nullptr ||
      !product.input(2)->isConstant())
    return false;
  const Node* cast = soleReader(product.output(), Op::Cast);
  const Node* scaling = cast != nullptr ? soleReader(cast->output(), Op::Mul) : nullptr;
  return scaling != nullptr && !otherOperand(*scaling, cast->output())->isConstant();
}

// MatMul(x, a), MatMul(x, b), ... -> Split(MatMul(x, Concat(a, b, ...)))
//
// Each column of a product depends on that column of the weights alone.
bool mergeSiblingProducts(Node& product, Rewriter& rewriter) {
  const Value* x = product.input(0);
  if (x->useCount() < 2 || x->useCount() > kMostReaders || x->isConstant() ||
      !hasConstantColumns(product) || isInQuantizedGroup(product) || !product.output()->rank()) {
    return false;
  }
  const Siblings siblings = siblingsOf(product);
  if (fusesComputedScales(product) || !savesNodes(siblings) || outgrowsCache(siblings))
    return false;
  if (std::ranges::any_of(siblings, [](const Node* node) { return readsMissingData(*node); })) {
    rewriter.noteSkipped(product, kSkippedForMissingData);
    return false;
  }
  const bool shares = sharesColumnInput(siblings);
  std::vector<TensorPtr> parts;
  Ints sizes;
  uint64_t bytes = 0;
  for (const Node* sibling : siblings) {
    parts.push_back(sibling->input(1)->constant());
    sizes.push_back(columnsOf(*sibling));
    bytes += parts.back()->byteSize();
    if (!shares) bytes += sizes.back() * bitWidth(parts.back()->dtype()) / 8;
  }
  const std::vector<Siblings> groups = groupsLike(siblings);
  std::vector<const Node*> removed;
  for (const Siblings& group : groups) removed.insert(removed.end(), group.begin(), group.end());
  if (bytes > kMostMergedBytes || !rewriter.mayRelayout(bytes) ||
      !rewriter.affords(bytes, removed)) {
    return false;
  }
  TensorPtr perColumn = shares ? nullptr : joinedColumnInput(siblings);
  TensorPtr weights = concatenated(parts, columnAxisOf(product));
  if (weights == nullptr || (!shares && perColumn == nullptr)) return false;

  Values inputs = siblings[0]->inputs();
  inputs[1] = rewriter.constant(std::move(weights));
  if (!shares) {
    inputs.resize(columnInputOf(product) + 1);
    inputs.back() = rewriter.constant(std::move(perColumn));
  }
  for (const Siblings& group : groups) {
    Node& first = *group[0];
    if (&group != &groups.front()) rewriter.setInsertionPoint(first.graph(), &first);
    inputs[0] = first.input(0);
    Value* whole = rewriter.createLike(first, inputs).output();
    const Node& split = rewriter.split(whole, std::ssize(*first.output()->shape()) - 1, sizes);
    for (size_t i = 0; i < group.size(); ++i) rewriter.replaceNode(*group[i], {split.output(i)});
  }
  return true;
}

}  // namespace

void addSiblingProductRules(RuleSet& rules) {
  /// MatMuls, Gemms or MatMulIntegers become one, and a Split. Three or more, or two that are read
  /// alike, unless fixed sizes give the result over 262,144 elements. Up to 128 MiB of weights, and
  /// beyond `--fold-limit` only while `prepack` is on. Other branches may read the same weights
  /// alike. It waits for `early-exit`, and is off with `--precision int8`.
  rules.add({.name = "merge-sibling-products",
             .summary = "Merge the MatMuls of one input, such as Q, K and V",
             .roots = {Op::MatMul, Op::Gemm, Op::MatMulInteger},
             .apply = mergeSiblingProducts,
             .late = true,
             // Merged with a ramp, the next layer could not be skipped.
             .waitsFor = Stage::Restructure});
}

}  // namespace onnxopt::fuse
