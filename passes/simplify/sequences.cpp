#include "passes/simplify/sequences.h"

#include <algorithm>

#include "ir/ops/operands.h"
#include "passes/consumers/consumer_faults.h"
#include "passes/framework/match.h"
#include "passes/framework/rewriter.h"

namespace onnxopt::simplify {
namespace {

/// Applies a SequenceInsert or SequenceErase to `elements`. False if its position is not known.
bool applyEdit(const Node& edit, Values& elements) {
  const bool inserts = edit.is(Op::SequenceInsert);
  const int64_t count = std::ssize(elements);
  const int64_t last = inserts ? count : count - 1;
  const Value* given = edit.input(inserts ? 2 : 1);
  std::optional<int64_t> position = given != nullptr ? intOf(given) : last;
  if (position && *position < 0) *position += count;
  if (!position || *position < 0 || *position > last) return false;
  if (inserts) {
    elements.insert(elements.begin() + *position, edit.input(1));
  } else {
    elements.erase(elements.begin() + *position);
  }
  return true;
}

/// The tensors of a short sequence that is put together at constant positions.
std::optional<Values> elementsOf(const Value* sequence) {
  constexpr size_t kLongest = 256;
  std::vector<const Node*> edits;
  const Node* node = sequence->producer();
  while (node != nullptr && (node->is(Op::SequenceInsert) || node->is(Op::SequenceErase)) &&
         edits.size() < kLongest) {
    edits.push_back(node);
    node = node->input(0)->producer();
  }
  if (node == nullptr || !(node->is(Op::SequenceConstruct) || node->is(Op::SequenceEmpty)) ||
      node->inputCount() > kLongest) {
    return std::nullopt;
  }
  Values elements = node->inputs();
  if (std::ranges::count(elements, nullptr) > 0) return std::nullopt;
  for (auto edit = edits.rbegin(); edit != edits.rend(); ++edit) {
    if (!applyEdit(**edit, elements)) return std::nullopt;
  }
  return elements;
}

/// How a SplitToSequence cuts its input.
struct Cutting {
  Value* whole;
  int64_t axis;
  /// The size of every piece but a shorter last one, or 0 if `sizes` lists them.
  int64_t chunk;
  Value* sizes;
  bool removesAxis;

  Dim count() const {
    return chunk > 0 ? floorDiv(dimensionOf(whole, axis) + (chunk - 1), chunk)
                     : dimensionOf(sizes, 0);
  }
};

std::optional<Cutting> cuttingOf(const Node* split) {
  const auto axis = split != nullptr ? axisOf(*split) : std::nullopt;
  if (!axis || !isMovable(split->input(0)->dtype())) return std::nullopt;
  Cutting cutting{.whole = split->input(0),
                  .axis = static_cast<int64_t>(*axis),
                  .chunk = 1,
                  .sizes = split->input(1),
                  .removesAxis = split->intAttribute("keepdims", 1) == 0};
  if (cutting.sizes == nullptr) return cutting;
  // The spec ignores keepdims where sizes are given, but runtimes do not all agree.
  if (cutting.removesAxis) return std::nullopt;
  cutting.chunk = cutting.sizes->rank() == 0 ? intOf(cutting.sizes).value_or(0) : 0;
  return cutting.chunk > 0 || cutting.sizes->rank() == 1 ? std::optional(cutting) : std::nullopt;
}

/// The bounds of the piece at `position` along the axis. They are constants where they are known.
std::pair<Dim, Dim> boundsOf(const Cutting& cutting, int64_t position) {
  const Dim index = position < 0 ? cutting.count() + position : position;
  if (!index.isConstant() || !index.isNonNegative()) return {};
  if (cutting.chunk > 0) return {index * cutting.chunk, (index + 1) * cutting.chunk};
  const std::optional<Dims> sizes = contentsOf(cutting.sizes);
  if (!sizes || index.offset() >= std::ssize(*sizes)) return {};
  Dim begin = 0;
  for (const Dim size : std::span(*sizes).first(index.offset())) begin = begin + size;
  return {begin, begin + (*sizes)[index.offset()]};
}

// SequenceAt(SequenceConstruct(a, b), 1) -> b
bool pickElement(Node& at, Rewriter& rewriter) {
  const auto position = intOf(at.input(1));
  const auto elements = position ? elementsOf(at.input(0)) : std::nullopt;
  const auto index = elements ? normalizeAxis(*position, elements->size()) : std::nullopt;
  if (!index) return false;
  rewriter.replaceNode(at, {(*elements)[*index]});
  return true;
}

// SequenceAt(SplitToSequence(x), i) -> Slice(x), or Gather(x, i) without keepdims
//
// A Slice clamps its end, as the last piece needs. Slices that cover the axis then become a Split.
bool cutElement(Node& at, Rewriter& rewriter) {
  const auto cutting = cuttingOf(at.input(0)->producerIf(Op::SplitToSequence));
  if (!cutting || !rewriter.has(cutting->removesAxis ? Op::Gather : Op::Slice)) return false;
  if (cutting->removesAxis) {
    if (at.input(1)->rank() != 0) return false;
    rewriter.replaceNode(at, {rewriter.create(Op::Gather, {cutting->whole, at.input(1)},
                                              {{"axis", cutting->axis}})});
    return true;
  }
  const auto position = intOf(at.input(1));
  if (!position) return false;
  const auto [begin, end] = boundsOf(*cutting, *position);
  if (!begin.isConstant() || !end.isConstant()) return false;
  rewriter.replaceNode(
      at, {rewriter.slice(cutting->whole, {begin.offset()}, {end.offset()}, {cutting->axis})});
  return true;
}

// SplitToSequence(x, sizes) that is only read at constant positions -> Split(x, sizes)
//
// This serves where the sizes are computed and only their number is known.
bool splitIntoTensors(Node& split, Rewriter& rewriter) {
  const auto cutting = cuttingOf(&split);
  if (!cutting || cutting->chunk > 0 || cutting->sizes->dtype() != DType::Int64) return false;
  const int64_t count = cutting->count().constant().value_or(0);
  if (count == 0 || count > kMostContents || split.isUnused() || !rewriter.has(Op::Split))
    return false;
  std::vector<std::pair<Node*, size_t>> reads;
  for (const Use& use : split.output()->uses()) {
    const auto position = use.user().is(Op::SequenceAt) ? intOf(use.user().input(1)) : std::nullopt;
    const auto index = position ? normalizeAxis(*position, count) : std::nullopt;
    if (!index) return false;
    reads.emplace_back(&use.user(), *index);
  }
  const Node& parts =
      rewriter.createNode(Op::Split, split.inputs(), {{"axis", cutting->axis}}, count);
  for (const auto& [at, index] : reads) rewriter.replaceNode(*at, {parts.output(index)});
  return true;
}

// SequenceLength(SequenceConstruct(a, b)) -> 2
bool foldLength(Node& length, Rewriter& rewriter) {
  std::optional<int64_t> count;
  if (const auto elements = elementsOf(length.input(0))) {
    count = std::ssize(*elements);
  } else if (const auto cutting = cuttingOf(length.input(0)->producerIf(Op::SplitToSequence))) {
    count = cutting->count().constant();
  }
  if (!count) return false;
  rewriter.replaceNode(length,
                       {rewriter.constant(Tensor::fromInts(DType::Int64, {}, {&*count, 1}))});
  return true;
}

/// How many nodes put the sequence together for `reader` alone, counting no further than `limit`.
size_t countBuilders(const Node& reader, size_t limit) {
  size_t count = 0;
  for (const Node* node = &reader; count < limit && node->inputCount() > 0; ++count) {
    if (node->is(Op::SequenceConstruct)) break;
    node = soleProducer(node->input(0));
    if (node == nullptr) break;
  }
  return count;
}

// ConcatFromSequence(SequenceConstruct(a, b)) -> Concat(a, b)
//
// A new axis takes an Unsqueeze for each element, which must not outnumber the nodes that go.
bool concatElements(Node& concat, Rewriter& rewriter) {
  std::optional<Values> elements = elementsOf(concat.input(0));
  if (!elements || elements->empty() || !rewriter.has(Op::Concat)) return false;
  // A runtime passes over an empty element of another rank, but would refuse to load such a Concat.
  const auto hasOtherRank = [&](const Value* element) {
    return element->rank() != elements->front()->rank();
  };
  if (std::ranges::any_of(*elements, hasOtherRank)) return false;
  const int64_t axis = givenAxis(concat);
  if (concat.intAttribute("new_axis", 0) != 0) {
    if (!rewriter.has(Op::Unsqueeze) || countBuilders(concat, elements->size()) < elements->size())
      return false;
    for (Value*& element : *elements) element = rewriter.unsqueeze(element, {axis});
  }
  rewriter.replaceNode(concat, {rewriter.concat(*elements, axis)});
  return true;
}

// OptionalGetElement(Optional(x)) -> x, OptionalHasElement(Optional(x)) -> true
bool unwrapOptional(Node& node, Rewriter& rewriter) {
  const Node* optional =
      node.input(0) != nullptr ? node.input(0)->producerIf(Op::Optional) : nullptr;
  if (optional == nullptr) return false;
  Value* element = optional->input(0);
  Value* result = node.is(Op::OptionalGetElement)
                      ? element
                      : rewriter.scalar(DType::Bool, element != nullptr ? 1 : 0);
  if (result == nullptr) return false;
  rewriter.replaceNode(node, {result});
  return true;
}

}  // namespace

void addSequenceRules(RuleSet& rules) {
  /// Constant positions, and up to 256 elements or edits.
  rules.add({.name = "pick-sequence-element",
             .summary = "Read the tensor that was put at a constant position of a sequence",
             .roots = {Op::SequenceAt},
             .apply = pickElement});
  /// Opset 13, a list of up to 64 sizes, and only reads at constant positions.
  rules.add({.name = "split-into-tensors",
             .summary = "Use Split for a SplitToSequence that is read at constant positions",
             .roots = {Op::SplitToSequence},
             .apply = splitIntoTensors,
             .minOpset = 13});
  /// Constant bounds. Not `keepdims = 0` together with sizes.
  rules.add({.name = "cut-sequence-element",
             .summary = "Use Slice or Gather for one piece of a SplitToSequence",
             .roots = {Op::SequenceAt},
             .apply = cutElement});
  /// The length is known.
  rules.add({.name = "fold-sequence-length",
             .summary = "Make a constant of the length of a sequence",
             .roots = {Op::SequenceLength},
             .apply = foldLength});
  /// Known elements of one rank. With `new_axis`, only if no more nodes result.
  rules.add({.name = "concat-sequence-elements",
             .summary = "Use Concat for a ConcatFromSequence whose elements are known",
             .roots = {Op::ConcatFromSequence},
             .apply = concatElements});
  rules.add({.name = "unwrap-optional",
             .summary = "Read what was put into an Optional",
             .roots = {Op::OptionalGetElement, Op::OptionalHasElement},
             .apply = unwrapOptional});
}

}  // namespace onnxopt::simplify
