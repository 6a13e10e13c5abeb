#include "passes/fuse/rotary.h"

#include <algorithm>

#include "ir/ops/operands.h"
#include "passes/framework/rewriter.h"
#include "passes/fuse/affine.h"
#include "passes/fuse/split_parts.h"

namespace onnxopt::fuse {
namespace {

/// Two for each layer of a very deep model.
constexpr size_t kMostTableReaders = 512;

/// Concat(Neg(second), first) * table, along the last axis.
struct Turn {
  Node* mul;
  const Node* concat;
  /// Null once the sign has moved into the table.
  const Node* neg;
  Value* table;

  Value* second() const { return neg != nullptr ? neg->input(0) : concat->input(0); }
  Value* first() const { return concat->input(1); }
};

bool isAlongLastAxis(const Node& node) {
  const auto axis = axisOf(node);
  return axis && *axis + 1 == node.input(0)->rank();
}

std::optional<Turn> turnOf(Node* mul) {
  if (mul == nullptr || !mul->is(Op::Mul)) return std::nullopt;
  for (size_t side = 0; side < 2; ++side) {
    const Node* concat = soleProducer(mul->input(side), Op::Concat);
    if (concat != nullptr && concat->inputCount() == 2 && isAlongLastAxis(*concat)) {
      return Turn{mul, concat, soleProducer(concat->input(0), Op::Neg), mul->input(1 - side)};
    }
  }
  return std::nullopt;
}

// Concat(Neg(b), a) * sin -> Concat(b, a) * (sin * [-1, ..., 1, ...]), wherever sin is so read.
//
// Exact, and one Mul takes the place of a Neg in every layer.
bool shareRotarySign(Node& mul, Rewriter& rewriter) {
  const auto turn = turnOf(&mul);
  if (!turn || turn->neg == nullptr || !isFloat(turn->table->dtype()) ||
      turn->table->useCount() > kMostTableReaders) {
    return false;
  }
  const Dim negated = dimensionOf(turn->second(), -1);
  const Dim width = dimensionOf(turn->concat->output(), -1);
  const auto bytes = byteSizeOf(turn->table->dtype(), Ints{width.constant().value_or(-1)});
  if (!negated.isConstant() || !bytes || !rewriter.affords(*bytes, {})) return false;
  std::vector<Turn> turns;
  for (const Use& use : turn->table->uses()) {
    const auto other = turnOf(&use.user());
    if (other && other->neg != nullptr && other->table == turn->table &&
        &other->mul->graph() == &mul.graph() && dimensionOf(other->second(), -1) == negated &&
        dimensionOf(other->concat->output(), -1) == width) {
      turns.push_back(*other);
    }
  }
  if (turns.size() < 2) return false;

  std::vector<double> signs(*width.constant(), 1);
  std::fill_n(signs.begin(), *negated.constant(), -1);
  Value* table = rewriter.create(
      Op::Mul, {turn->table, rewriter.constant(channelTensor(turn->table->dtype(), signs, 0))});
  for (const Turn& each : turns) {
    rewriter.setInsertionPoint(mul.graph(), each.mul);
    Value* swapped = rewriter.createLike(*each.concat, {each.second(), each.first()}).output();
    rewriter.replaceNode(*each.mul, {rewriter.createLike(*each.mul, {swapped, table}).output()});
  }
  return true;
}

/// x * cos + Turn(Split(x)), where nothing else reads `x` or the steps between.
struct Rotation {
  const Node* mul;
  const Node* halving;
  Turn turn;
  Node* add;
  Value* cos;
};

std::optional<Rotation> rotationOf(const Value* x) {
  if (x->useCount() != 2) return std::nullopt;
  const Node* mul = &(*x->uses().begin()).user();
  const Node* halving = &(*++x->uses().begin()).user();
  if (mul->is(Op::Split)) std::swap(mul, halving);
  if (!mul->is(Op::Mul) || !halving->is(Op::Split) || &mul->graph() != x->graph() ||
      halving->input(0) != x || halving->outputCount() != 2 || !isAlongLastAxis(*halving)) {
    return std::nullopt;
  }
  Node* add = soleReader(mul->output(), Op::Add);
  const auto turn =
      add != nullptr ? turnOf(soleProducer(otherOperand(*add, mul->output()))) : std::nullopt;
  if (!turn || turn->first() != halving->output(0) || turn->second() != halving->output(1) ||
      soleProducer(turn->first()) == nullptr || soleProducer(turn->second()) == nullptr) {
    return std::nullopt;
  }
  return Rotation{mul, halving, *turn, add, otherOperand(*mul, x)};
}

/// Whether `table` broadcasts into the parts and is the same all along the split axis.
bool isSharedByParts(const Value* table, const Parts& parts) {
  Dims shape = *parts.whole()->shape();
  shape[parts.axis] = 1;
  return broadcastsInto(table, shape);
}

bool rotateAlike(const Rotation& a, const Rotation& b, const Parts& parts) {
  return a.cos == b.cos && a.turn.table == b.turn.table &&
         (a.turn.neg == nullptr) == (b.turn.neg == nullptr) &&
         dimensionOf(a.turn.first(), -1) == dimensionOf(b.turn.first(), -1) &&
         isSharedByParts(a.cos, parts) && isSharedByParts(a.turn.table, parts);
}

Value* rotate(Value* x, const Rotation& like, Rewriter& rewriter) {
  Values operands = like.halving->inputs();
  operands[0] = x;
  const Node& halves = rewriter.createLike(*like.halving, operands);
  Value* second = halves.output(1);
  if (like.turn.neg != nullptr) second = rewriter.createLike(*like.turn.neg, {second}).output();
  Value* swapped = rewriter.createLike(*like.turn.concat, {second, halves.output(0)}).output();
  Value* turned = rewriter.createLike(*like.turn.mul, {swapped, like.turn.table}).output();
  Value* kept = rewriter.createLike(*like.mul, {x, like.cos}).output();
  return rewriter.createLike(*like.add, {kept, turned}).output();
}

/// Rotates parts `first` and `first + 1` as one, and splits them afterwards.
void mergeRotations(const Parts& parts, size_t first, const Rotation& a, const Rotation& b,
                    Rewriter& rewriter) {
  Ints sizes = parts.sizes;
  sizes[first] += sizes[first + 1];
  sizes.erase(sizes.begin() + first + 1);
  Value* both = parts.whole();
  if (sizes.size() > 1) {
    const Node& split = splitAgain(parts, both, parts.axis, sizes, rewriter);
    both = split.output(first);
    for (size_t i = 0; i < sizes.size(); ++i) {
      if (i != first) rewriter.replace(parts.split.output(i < first ? i : i + 1), split.output(i));
    }
  }
  // Only now are the tables read, in case they come from another part.
  const Rotation current = *rotationOf(parts.split.output(first));
  const Node& apart = rewriter.split(rotate(both, current, rewriter), parts.axis,
                                     {parts.sizes[first], parts.sizes[first + 1]});
  rewriter.replaceNode(*a.add, {apart.output(0)});
  rewriter.replaceNode(*b.add, {apart.output(1)});
}

// Rotate(q), Rotate(k) of Split(x) -> Split(Rotate(qk))
//
// Every head is rotated alone and by the same angles, so queries and keys can go together.
bool mergeRotary(Node& split, Rewriter& rewriter) {
  const auto parts = partsOf(split);
  if (!parts || parts->axesAfter() == 0) return false;
  for (size_t i = 0; i + 1 < split.outputCount(); ++i) {
    const auto a = rotationOf(split.output(i));
    const auto b = a ? rotationOf(split.output(i + 1)) : std::nullopt;
    if (b && rotateAlike(*a, *b, *parts)) {
      mergeRotations(*parts, i, *a, *b, rewriter);
      return true;
    }
  }
  return false;
}

}  // namespace

void addRotaryRules(RuleSet& rules) {
  /// Two or more rotary embeddings read the table. Off because OpenVINO no longer recognizes the
  /// rotation.
  rules.add({.name = "share-rotary-sign",
             .summary = "Negate half of the sine table once, instead of half of each head",
             .roots = {Op::Mul},
             .apply = shareRotarySign,
             .late = true,
             // See rotary-sign among the faults of consumers.
             .byDefault = false});
  /// They are neighbours in one Split, and share tables that do not vary by head. Off because it is
  /// slower on long sequences.
  rules.add({.name = "merge-rotary",
             .summary = "Rotate queries and keys together",
             .roots = {Op::Split},
             .apply = mergeRotary,
             .late = true,
             .byDefault = false});
}

}  // namespace onnxopt::fuse
