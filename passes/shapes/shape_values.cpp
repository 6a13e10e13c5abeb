#include "passes/shapes/shape_values.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <limits>

#include "ir/dim_expr.h"
#include "ir/ops/operands.h"
#include "passes/framework/rewriter.h"
#include "passes/shapes/input_dimensions.h"

namespace onnxopt::shapes {
namespace {

/// How far a rule looks back into the computation of a shape.
constexpr size_t kMostAncestors = 24;

/// The node's only output, if it is read and each of its elements is known.
Value* knownOutputOf(const Node& node) {
  Value* output = node.output();
  if (node.outputCount() != 1 || output == nullptr || output->contents == nullptr) return nullptr;
  // An Identity that is still there gives an output its own name.
  if (output->isUnused() || node.is(Op::Identity)) return nullptr;
  return std::ranges::all_of(*output->contents, &Dim::isKnown) ? output : nullptr;
}

bool holdsTheSame(const Value& a, const Value& b) {
  return a.contents != nullptr && b.contents != nullptr && a.dtype() == b.dtype() &&
         sameShape(&a, &b) && std::ranges::equal(*a.contents, *b.contents);
}

/// The shape values that a value is computed from, nearest first.
struct Ancestry {
  Values values;
  /// Whether that is all of them, and they read nothing but constants and graph inputs.
  bool isComplete = true;

  explicit Ancestry(const Value& value) {
    addOperandsOf(*value.producer());
    for (size_t next = 0; next < values.size();) addOperandsOf(*values[next++]->producer());
  }

  bool contains(const Value* value) const {
    return std::ranges::find(values, value) != values.end();
  }

 private:
  void addOperandsOf(const Node& node) {
    for (const Use& use : node.operands()) {
      Value* operand = use.value();
      if (operand == nullptr || operand->producer() == nullptr || contains(operand)) continue;
      if (operand->contents != nullptr && values.size() < kMostAncestors) {
        values.push_back(operand);
      } else {
        isComplete = false;
      }
    }
  }
};

// A value whose elements all turn out constant is a constant, though its inputs are not:
// Gather(Shape(x: [batch, 8]), 1) -> 8, Equal(batch, -1) -> false.
bool foldKnownContents(Node& node, Rewriter& rewriter) {
  if (node.is(Op::Identity)) return false;
  bool folded = false;
  for (Value* output : node.outputs()) {
    if (output == nullptr || output->contents == nullptr || output->isUnused()) continue;
    const std::optional<Ints> values = constantsOf(*output->contents);
    if (!values) continue;
    rewriter.replace(output, rewriter.constant(Tensor::fromInts(output->dtype(),
                                                                *staticShapeOf(output), *values)));
    folded = true;
  }
  return folded;
}

bool isShapeOfInput(const Node* node) {
  return node != nullptr && node->is(Op::Shape) && node->input(0)->isInput() &&
         node->input(0)->graph() == &node->model().graph();
}

/// Whether the node is Shape(input), or picks from that by constants.
bool readsInputDirectly(const Node& node) {
  const auto isFixed = [](const Use& use) {
    return use.index() == 0 || use.value() == nullptr || use.value()->isConstant();
  };
  const bool picks = (node.is(Op::Gather) && node.output()->rank() == 0) || node.is(Op::Slice);
  return isShapeOfInput(&node) || (picks && isShapeOfInput(node.input(0)->producer()) &&
                                   std::ranges::all_of(node.operands(), isFixed));
}

// Dimensions that an input has are read from that input, however the model computed them. Equal
// reads then merge, and the tensors that they looked at lose a reader, which lets others fuse.
class InputReader {
 public:
  bool operator()(Node& node, Rewriter& rewriter) {
    const Value* value = knownOutputOf(node);
    if (value == nullptr || value->dtype() != DType::Int64 || value->rank() > 1) return false;
    if (readsInputDirectly(node)) return false;
    if (!inputs_) inputs_.emplace(rewriter.model());
    const auto run = inputs_->longestRun(*value->contents);
    if (!run || run->end - run->begin != std::ssize(*value->contents)) return false;
    const bool takesOneNode =
        rewriter.opset() >= 15 || run->input->rank() == value->contents->size();
    if (node.is(Op::Shape) && !takesOneNode) return false;
    Value* read = value->rank() == 1
                      ? rewriter.dimensions(run->input, run->begin, run->end)
                      : rewriter.create(Op::Gather, {rewriter.create(Op::Shape, {run->input}),
                                                     rewriter.scalar(DType::Int64, run->begin)});
    rewriter.replaceNode(node, {read});
    return true;
  }

 private:
  std::optional<InputDimensions> inputs_;
};

// Gather(Shape(Concat(past, keys)), 2) -> Add(length of past, length of the new tokens)
//
// Each layer of a decoder measures its own cache, which may be of any length. That would keep the
// joined cache alive, and with it the copies of its heads. A broadcast of the inputs' sizes is
// computed in the same way, so that the layers share it.
class SizeCalculator {
 public:
  bool operator()(Node& node, Rewriter& rewriter) {
    const Value* value = knownOutputOf(node);
    if (value == nullptr || value->dtype() != DType::Int64 || value->rank() > 1 ||
        value->contents->size() != 1 || !isSumOfSizes(value->contents->front())) {
      return false;
    }
    const Node* shape = node.is(Op::Shape) ? &node : node.input(0)->producerIf(Op::Shape);
    // Measuring a vector is how a broadcast is computed.
    if (shape == nullptr || isShapeOfInput(shape) || shape->input(0)->rank() == 1) return false;
    if (!inputs_) inputs_.emplace(rewriter.model());
    if (!inputs_->covers(*value->contents) || !rewriter.has(Op::Squeeze)) return false;
    Value* sum = inputs_->build(rewriter, *value->contents);
    rewriter.replaceNode(node, {value->rank() == 1 ? sum : rewriter.squeeze(sum, {0})});
    return true;
  }

 private:
  static bool isSumOfSizes(Dim dim) {
    const auto isPlain = [](const Term& term) {
      if (term.factors.empty()) return term.coefficient > 0;
      const Atom& atom = *term.factors[0];
      return term.coefficient == 1 && term.factors.size() == 1 &&
             (atom.isSymbol() || atom.kind == Atom::Kind::Broadcast);
    };
    const Terms terms = termsOf(dim);
    return !dim.isConstant() && !dim.isSymbol() && terms.size() <= 2 &&
           std::ranges::all_of(terms, isPlain);
  }

  std::optional<InputDimensions> inputs_;
};

// Values with the same contents are one value, however each was computed. The one that stays is an
// ancestor of the other, or is known not to depend on it, so no cycle can arise.
class ValueSharer {
 public:
  bool operator()(Node& node, Rewriter& rewriter) {
    Value* value = knownOutputOf(node);
    if (value == nullptr) return false;
    const Ancestry ancestry(*value);
    const auto ancestor = std::ranges::find_if(
        ancestry.values, [&](const Value* other) { return holdsTheSame(*other, *value); });
    Value* twin =
        ancestor != ancestry.values.end() ? *ancestor : findUnrelatedTwin(*value, ancestry);
    if (twin == nullptr) return false;
    rewriter.replace(value, twin);
    return true;
  }

 private:
  Value* findUnrelatedTwin(Value& value, const Ancestry& ancestry) {
    Value*& entry = table_[absl::HashOf(value.dtype(), *value.shape(), *value.contents)];
    if (entry == &value) return nullptr;
    if (entry != nullptr && holdsTheSame(*entry, value) &&
        entry->graph()->encloses(*value.graph())) {
      const Ancestry other(*entry);
      // A direct read gives way only to another, or InputReader would bring it back.
      const bool isAsGood =
          !readsInputDirectly(*value.producer()) || readsInputDirectly(*entry->producer());
      if (isAsGood && other.isComplete && !other.contains(&value)) return entry;
    }
    if (ancestry.isComplete) entry = &value;
    return nullptr;
  }

  absl::flat_hash_map<size_t, Value*> table_;
};

// A list of dimensions is put together from as few pieces as possible:
// Where(mask, ones, Concat(batch, -1, seq)) -> Concat(batch, 1, seq)
// Concat(batch, seq, 4, 8) -> Concat(Shape(input), [4, 8])
class ListBuilder {
 public:
  bool operator()(Node& node, Rewriter& rewriter) {
    const Value* value = knownOutputOf(node);
    if (value == nullptr || value->dtype() != DType::Int64 || value->rank() != 1) return false;
    if (!inputs_) inputs_.emplace(rewriter.model());
    const Ancestry ancestry(*value);
    std::vector<Piece> pieces;
    for (std::span<const Dim> rest = *value->contents; !rest.empty();) {
      pieces.push_back(longestPiece(rest, ancestry));
      if (pieces.back().dims.empty()) return false;
      rest = rest.subspan(pieces.back().dims.size());
    }
    if (pieces.size() < 2 || !isImprovedBy(pieces, node)) return false;
    Values parts;
    for (const Piece& piece : pieces) {
      parts.push_back(piece.existing != nullptr ? piece.existing
                                                : inputs_->build(rewriter, piece.dims));
    }
    rewriter.replaceNode(node, {rewriter.concat(parts, 0)});
    return true;
  }

 private:
  struct Piece {
    std::span<const Dim> dims;
    /// Null if it has to be built, as a constant or from an input.
    Value* existing = nullptr;
  };

  Piece longestPiece(std::span<const Dim> dims, const Ancestry& ancestry) const {
    Piece best{.dims = {dims.begin(), std::ranges::find_if_not(dims, &Dim::isConstant)}};
    if (const auto run = inputs_->longestRun(dims)) best.dims = dims.first(run->end - run->begin);
    for (Value* candidate : ancestry.values) {
      const Dims& held = *candidate->contents;
      // A Concat is what we are trying to replace.
      if (candidate->dtype() != DType::Int64 || candidate->rank() != 1 ||
          candidate->producerIf(Op::Concat) != nullptr)
        continue;
      if (held.size() >= best.dims.size() && held.size() <= dims.size() &&
          std::ranges::equal(held, dims.first(held.size()))) {
        best = {dims.first(held.size()), candidate};
      }
    }
    return best;
  }

  static bool isImprovedBy(const std::vector<Piece>& pieces, const Node& node) {
    if (node.is(Op::Concat)) return pieces.size() < node.inputCount();
    // Anything else gives way only if that frees an operand and takes at most one new read.
    const auto needsNode = [](const Piece& piece) {
      return piece.existing == nullptr && !piece.dims[0].isConstant();
    };
    const auto isFreed = [&](const Use& use) {
      const Value* operand = use.value();
      return operand != nullptr && operand->contents != nullptr && operand->hasOneUse() &&
             std::ranges::find(pieces, operand, &Piece::existing) == pieces.end();
    };
    return std::ranges::any_of(node.operands(), isFreed) &&
           std::ranges::count_if(pieces, needsNode) <= 1;
  }

  std::optional<InputDimensions> inputs_;
};

// Shape<start = 1, end = 2>(x) -> Slice(Shape(x), 1:2)
//
// Both count from the end and clamp alike. See the consumer fault shape-range.
bool sliceWholeShape(Node& shape, Rewriter& rewriter) {
  if (shape.attributes().empty() || !rewriter.has(Op::Slice)) return false;
  const int64_t start = shape.intAttribute("start", 0);
  const int64_t end = shape.intAttribute("end", std::numeric_limits<int64_t>::max());
  Value* whole = rewriter.create(Op::Shape, {shape.input(0)});
  const bool takesAll = sameShape(whole, shape.output());
  rewriter.replaceNode(shape, {takesAll ? whole : rewriter.slice(whole, {start}, {end}, {0})});
  return true;
}

}  // namespace

void addShapeValueRules(RuleSet& rules) {
  /// Also from bounds, as with `Equal(batch, -1)`.
  rules.add({.name = "fold-known-contents",
             .summary = "Make a constant of a value that follows from static dimensions",
             .roots = {},
             .apply = foldKnownContents});
  rules.add({.name = "read-dimensions-from-inputs",
             .summary = "Read a dynamic dimension from the input that has it",
             .roots = {},
             .apply = InputReader(),
             .late = true});
  rules.add({.name = "share-shape-values",
             .summary = "Compute equal shapes once",
             .roots = {},
             .apply = ValueSharer(),
             .late = true});
  /// Also the broadcast of two inputs' sizes.
  rules.add({.name = "compute-dimensions-from-inputs",
             .summary = "Compute a length such as past + new from the inputs' shapes",
             .roots = {Op::Gather, Op::Shape, Op::Slice},
             .apply = SizeCalculator(),
             .late = true});
  rules.add({.name = "rebuild-shape-list",
             .summary = "Concatenate a shape from as few pieces as possible",
             .roots = {},
             .apply = ListBuilder(),
             .late = true});
  rules.add({.name = "slice-whole-shape",
             .summary = "Use a Slice for the start and end of a Shape, which some tools ignore",
             .roots = {Op::Shape},
             .apply = sliceWholeShape,
             .late = true});
}

}  // namespace onnxopt::shapes
