#include "passes/narrow/narrow.h"

#include <algorithm>
#include <memory>
#include <numeric>

#include "ir/ops/operands.h"
#include "passes/consumers/quantized_groups.h"
#include "passes/framework/match.h"
#include "passes/narrow/plan.h"

namespace onnxopt::narrow {
namespace {

/// The producer of what `reader` cuts, if moving the cut above it is conceivable. This turns away
/// the many Slices and Gathers of shapes and weights before anything is allocated.
Node* producerAbove(const Node& reader) {
  const Value* wide = reader.input(0);
  Node* producer = wide->producer();
  const bool isCandidate = producer != nullptr && &producer->graph() == &reader.graph() &&
                           wide->contents == nullptr && wide->rank() && !reader.isUnused() &&
                           !isInQuantizedGroup(reader);
  return isCandidate ? producer : nullptr;
}

// Slice(f(a, b)) -> f(Slice(a), Slice(b)), through a whole region, and the same for Gather.
//
// Each node of the region treats the slices along that axis alone; see axis_flow.h. So the elements
// that are read come from the same arithmetic as before.
bool narrowRegion(Node& reader, Rewriter& rewriter, const InputDimensions& inputs) {
  const Node* producer = producerAbove(reader);
  if (producer == nullptr || flowOf(producer->op()) == Flow::Unknown) return false;
  for (const Cut& cut : Cut::madeBy(reader, reader.input(0))) {
    const Plan plan(reader.input(0), cut, inputs);
    if (!plan.pays()) continue;
    rewriter.replaceNode(reader, {cut.finish(rewriter, plan.build(rewriter))});
    plan.releaseShapes(rewriter);
    return true;
  }
  return false;
}

/// Whether `reader` would save work if it cut output `index` of `branch`.
bool paysInBranch(const Node& reader, const Graph& branch, size_t index,
                  const InputDimensions& inputs) {
  Value* wide = branch.output(index);
  if (wide->graph() != &branch) return false;
  if (const Node* inner = wide->hasOneUse() ? wide->producerIf(Op::If) : nullptr) {
    return std::ranges::any_of(inner->subgraphs(), [&](const Graph* each) {
      return paysInBranch(reader, *each, wide->index(), inputs);
    });
  }
  return std::ranges::any_of(Cut::madeBy(reader, wide),
                             [&](const Cut& cut) { return Plan(wide, cut, inputs).pays(); });
}

// Slice(If(c, a, b)) -> If(c, Slice(a), Slice(b))
bool narrowBranches(Node& reader, Rewriter& rewriter, const InputDimensions& inputs) {
  Node* choice = producerAbove(reader);
  Value* wide = reader.input(0);
  if (choice == nullptr || !choice->is(Op::If) || !wide->hasOneUse()) return false;
  // A computed index might depend on another result of the If.
  const auto isConstant = [](const Use& use) { return !use.value() || use.value()->isConstant(); };
  const std::vector<Graph*> branches = choice->subgraphs();
  const size_t index = wide->index();
  if (!std::ranges::all_of(reader.operands().subspan(1), isConstant) ||
      std::ranges::none_of(branches, [&](const Graph* branch) {
        return paysInBranch(reader, *branch, index, inputs);
      })) {
    return false;
  }
  for (Graph* branch : branches) {
    Values operands = reader.inputs();
    operands[0] = branch->output(index);
    rewriter.setInsertionPoint(*branch);
    rewriter.setInput(branch->returnNode(), index, rewriter.createLike(reader, operands).output());
    branch->outputInfo(index).declared = {.type = {.dtype = wide->dtype()}};
  }
  wide->type = reader.output()->type;
  wide->declared = nullptr;
  rewriter.replaceNode(reader, {wide});
  rewriter.changed(*choice);
  return true;
}

/// Some consecutive results of a Split, and how to compute them without the others.
struct Piece {
  size_t first;
  Ints sizes;
  Plan plan;
};

/// The results of `split` before `index`, that one, and those after it.
std::vector<Piece> piecesAround(const Node& split, size_t axis, size_t index,
                                const InputDimensions& inputs) {
  Ints sizes;
  for (const Value* part : split.outputs()) {
    const Dim size = dimensionOf(part, axis);
    if (!size.isConstant() || !size.isPositive()) return {};
    sizes.push_back(size.offset());
  }
  std::vector<Piece> pieces;
  int64_t start = 0;
  size_t first = 0;
  for (const size_t end : {index, index + 1, sizes.size()}) {
    if (end == first) continue;
    const Ints own(sizes.begin() + first, sizes.begin() + end);
    const int64_t stop = std::reduce(own.begin(), own.end(), start);
    const Cut cut(split.input(0), axis, {start, stop});
    pieces.push_back({first, own, Plan(split.input(0), cut, inputs)});
    start = stop;
    first = end;
  }
  return pieces;
}

/// The product that all `pieces` end in, if they share out its weights and repeat no work.
const Node* productSharedOut(const std::vector<Piece>& pieces, Rewriter& rewriter) {
  if (pieces.size() < 2) return nullptr;
  const std::vector<const Node*> nodes = pieces[0].plan.nodes();
  const auto product = std::ranges::find_if(nodes, isProduct, &Node::op);
  const auto isAlike = [&](const Piece& piece) { return piece.plan.nodes() == nodes; };
  if (product == nodes.end() || !std::ranges::all_of(pieces, isAlike)) return nullptr;
  const Value* weights = (*product)->input(weightIndex((*product)->op()));
  if (std::ranges::count(pieces[0].plan.cutConstants(), weights) == 0 ||
      weights->constant() == nullptr || !weights->hasOneUse() ||
      !rewriter.mayRelayout(weights->constant()->byteSize())) {
    return nullptr;
  }
  if (!weights->constant()->isMissing()) return *product;
  rewriter.noteSkipped(**product, kSkippedForMissingData);
  return nullptr;
}

// Slice(q) of q, k, v = Split(MatMul(x, w)) -> MatMul(Slice(x), wq), and Split(MatMul(x, wkv))
//
// Each part of a Split is a cut, which moves up into the columns of the weights.
bool narrowMergedProduct(Node& reader, Rewriter& rewriter, const InputDimensions& inputs) {
  Node* split = producerAbove(reader);
  if (split == nullptr || !split->is(Op::Split) || !reader.input(0)->hasOneUse() ||
      split->outputCount() > kMostSiblings || soleProducer(split->input(0)) == nullptr) {
    return false;
  }
  Value* whole = split->input(0);
  const auto axis = axisOf(*split);
  const std::vector<Cut> cuts = Cut::madeBy(reader, whole);
  if (!axis || cuts.size() != 1 || cuts[0].axis() == *axis) return false;
  const Plan ofWhole(whole, cuts[0], inputs);
  if (!ofWhole.pays()) return false;
  const std::vector<Piece> pieces = piecesAround(*split, *axis, reader.input(0)->index(), inputs);
  const Node* product = productSharedOut(pieces, rewriter);
  if (product == nullptr) return false;
  const double share =
      dimensionOf(reader.input(0), *axis).estimate(1) / dimensionOf(whole, *axis).estimate(1);
  const auto addedNodes = static_cast<double>(pieces.size() * pieces[0].plan.nodes().size());
  // The other pieces read the product's input whole, so nothing above it counts.
  if (ofWhole.gainUpTo(product, share) <= addedNodes * kFlopsPerNode) return false;

  rewriter.setInsertionPoint(split->graph(), split);
  for (const Piece& piece : pieces) {
    Value* value = piece.plan.build(rewriter);
    const Node* parts =
        piece.sizes.size() > 1 ? &rewriter.split(value, *axis, piece.sizes) : nullptr;
    for (size_t i = 0; i < piece.sizes.size(); ++i)
      rewriter.replace(split->output(piece.first + i), parts != nullptr ? parts->output(i) : value);
  }
  pieces[0].plan.releaseShapes(rewriter);
  // At once, or the products would be merged again.
  rewriter.setInsertionPoint(reader.graph(), &reader);
  narrowRegion(reader, rewriter, inputs);
  return true;
}

void addNarrowingRules(RuleSet& rules) {
  const auto inputs = std::make_shared<std::optional<InputDimensions>>();
  const auto withInputs = [&](bool (*rule)(Node&, Rewriter&, const InputDimensions&)) {
    return [inputs, rule](Node& reader, Rewriter& rewriter) {
      if (!*inputs) inputs->emplace(rewriter.model());
      return rule(reader, rewriter, **inputs);
    };
  };
  const std::vector<Op> roots = {Op::Slice, Op::Gather};
  /// Above all the nodes whose results only it reads. A Shape of such a result reads the model's
  /// inputs instead.
  rules.add({.name = "narrow-region",
             .summary = "Move a Slice or Gather up through the nodes whose work it discards",
             .roots = roots,
             .apply = withInputs(narrowRegion)});
  /// As in a merged decoder.
  rules.add({.name = "narrow-branches",
             .summary = "Move a Slice or Gather into the branches of an If",
             .roots = roots,
             .apply = withInputs(narrowBranches)});
  /// Such as the queries of a MatMul that also gives keys and values. It is the only rule of the
  /// pass that needs the weights.
  rules.add({.name = "narrow-merged-product",
             .summary = "Take a part that is read for few rows out of a merged MatMul",
             .roots = roots,
             .apply = withInputs(narrowMergedProduct)});
}

}  // namespace

Pass pass() {
  return {.name = "narrow",
          .summary = "Compute only the part of a tensor that is read",
          .stage = Stage::Restructure,
          .addRules = addNarrowingRules};
}

}  // namespace onnxopt::narrow
