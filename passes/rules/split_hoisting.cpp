#include "passes/rules/split_hoisting.h"

#include <algorithm>
#include <numeric>

#include "ir/shape/operands.h"
#include "passes/eval/movement.h"
#include "passes/rewriter.h"
#include "passes/rules/affine.h"
#include "passes/rules/patterns.h"
#include "passes/rules/reshaping.h"

namespace onnxopt {
namespace {

constexpr size_t kMostParts = 64;

/// A Split into parts of known sizes, and the only reader of each part, or null.
struct Parts {
  Node& split;
  size_t axis;
  Ints sizes = {};
  std::vector<Node*> readers = {};

  Value* whole() const { return split.input(0); }
  size_t axesAfter() const { return *whole()->rank() - 1 - axis; }
  /// What the reader of part `i` combines it with.
  Value* operand(size_t i) const { return otherOperand(*readers[i], split.output(i)); }
};

std::optional<Parts> partsOf(Node& split) {
  if (split.outputCount() < 2 || split.outputCount() > kMostParts) return std::nullopt;
  const auto axis = axisOf(split, 0);
  if (!axis || isQuantized(split)) return std::nullopt;
  Parts parts{split, *axis};
  for (const Value* output : split.outputs()) {
    parts.sizes.push_back(dimensionOf(output, *axis).constant().value_or(0));
    if (parts.sizes.back() <= 0) return std::nullopt;
    parts.readers.push_back(soleReader(output));
  }
  return parts;
}

/// Splits `whole` under the old Split's name.
Node& splitAgain(const Parts& parts, Value* whole, size_t axis, const Ints& sizes,
                 Rewriter& rewriter) {
  Node& split = rewriter.split(whole, axis, sizes);
  split.name = parts.split.name;
  split.extras = parts.split.extras;
  return split;
}

/// Makes the outputs of `split` stand for the readers' results, or for the parts without a reader.
void replaceReaders(const Parts& parts, const Node& split, Rewriter& rewriter) {
  for (size_t i = 0; i < parts.readers.size(); ++i) {
    const Node* reader = parts.readers[i];
    rewriter.replace(reader != nullptr ? reader->output() : parts.split.output(i), split.output(i));
  }
}

bool haveLikeReaders(const Parts& parts) {
  const Node* first = parts.readers[0];
  return first != nullptr && std::ranges::all_of(parts.readers, [&](const Node* reader) {
           return reader != nullptr && reader->op() == first->op();
         });
}

// f(a), f(b), ... of Split(x) -> Split(f(x)), for an f that works on each element.
bool hoistUnary(const Parts& parts, Rewriter& rewriter) {
  const Node* first = parts.readers[0];
  if (!haveLikeReaders(parts) || !isUnaryElementwise(first->op()) ||
      !std::ranges::all_of(parts.readers, [&](const Node* reader) {
        return sameAttributes(reader->attributes(), first->attributes());
      })) {
    return false;
  }
  // Runtimes cannot split every type that a Cast gives.
  const DType dtype = first->output()->dtype();
  if (dtype != parts.whole()->dtype() && dtype != DType::Float) return false;
  Value* whole = rewriter.createLike(*first, {parts.whole()}).output();
  replaceReaders(parts, splitAgain(parts, whole, parts.axis, parts.sizes, rewriter), rewriter);
  return true;
}

/// Whether `constant` has one number for part `i`, or one for each of its indices.
bool fitsPart(const Value* constant, const Parts& parts, size_t i) {
  if (!isPerChannel(constant, parts.axesAfter()) || constant->constant()->isMissing()) return false;
  const Tensor& tensor = *constant->constant();
  return tensor.rank() <= *parts.whole()->rank() &&
         (tensor.elementCount() == 1 || tensor.elementCount() == parts.sizes[i]);
}

/// One constant for each part, joined so as to broadcast against the whole. Null if it is too
/// large.
Value* joinConstants(const Parts& parts, std::span<const TensorPtr> constants, Rewriter& rewriter) {
  const int64_t size = std::reduce(parts.sizes.begin(), parts.sizes.end());
  const std::vector<const Node*> removed(parts.readers.begin(), parts.readers.end());
  const auto bytes = byteSizeOf(constants[0]->dtype(), {&size, 1});
  if (!bytes || !rewriter.affords(*bytes, removed)) return nullptr;
  std::vector<TensorPtr> rows;
  for (size_t i = 0; i < constants.size(); ++i) {
    rows.push_back(
        expanded(constants[i]->reshaped({constants[i]->elementCount()}), {parts.sizes[i]}));
  }
  const TensorPtr joined = concatenated(rows, 0);
  if (joined == nullptr) return nullptr;
  Ints dims(parts.axesAfter() + 1, 1);
  dims[0] = size;
  return rewriter.constant(joined->reshaped(std::move(dims)));
}

// a + c, b + d, ... of Split(x) -> Split(x + Concat(c, d, ...)), and the same for Mul.
//
// A part that is read otherwise gets 0 or 1, which changes no more than the sign of a zero.
bool hoistConstantOperand(Parts parts, Op op, Rewriter& rewriter) {
  const DType dtype = parts.whole()->dtype();
  if (!isFloat(dtype)) return false;
  std::vector<const Node*> hoisted;
  for (size_t i = 0; i < parts.readers.size(); ++i) {
    Node*& reader = parts.readers[i];
    if (reader != nullptr && reader->is(op) && fitsPart(parts.operand(i), parts, i)) {
      hoisted.push_back(reader);
    } else {
      reader = nullptr;
    }
  }
  if (2 * hoisted.size() <= parts.readers.size()) return false;
  std::vector<TensorPtr> constants;
  for (size_t i = 0; i < parts.readers.size(); ++i) {
    constants.push_back(parts.readers[i] != nullptr ? parts.operand(i)->constant()
                                                    : Tensor::scalar(dtype, op == Op::Mul ? 1 : 0));
  }
  Value* joined = joinConstants(parts, constants, rewriter);
  if (joined == nullptr) return false;
  Value* whole = rewriter.createLike(*hoisted[0], {parts.whole(), joined}).output();
  replaceReaders(parts, splitAgain(parts, whole, parts.axis, parts.sizes, rewriter), rewriter);
  return true;
}

// a * (s * c), b * (s * d), ... of Split(x) -> Split(x * (s * Concat(c, d, ...)))
//
// Dynamic quantization scales each product so, where s is the scale of their common input. As s is
// made by a DynamicQuantizeLinear that x depends on, reading it earlier creates no cycle.
bool hoistDequantization(const Parts& parts, Rewriter& rewriter) {
  if (!haveLikeReaders(parts) || !parts.readers[0]->is(op::Mul)) return false;
  const Node* cast = parts.whole()->producerIf(op::Cast);
  const Node* product = cast != nullptr ? cast->input(0)->producerIf(op::MatMulInteger) : nullptr;
  const Node* quantizer =
      product != nullptr ? product->input(0)->producerIf(op::DynamicQuantizeLinear) : nullptr;
  Value* scale = quantizer != nullptr ? quantizer->output(1) : nullptr;
  std::vector<TensorPtr> constants;
  for (size_t i = 0; i < parts.readers.size(); ++i) {
    const Node* mul = parts.operand(i)->producerIf(op::Mul);
    if (mul == nullptr || (mul->input(0) != scale && mul->input(1) != scale) ||
        !fitsPart(otherOperand(*mul, scale), parts, i)) {
      return false;
    }
    constants.push_back(otherOperand(*mul, scale)->constant());
  }
  Value* joined = joinConstants(parts, constants, rewriter);
  if (joined == nullptr) return false;
  Value* scales = rewriter.createLike(*parts.operand(0)->producer(), {scale, joined}).output();
  Value* whole = rewriter.createLike(*parts.readers[0], {parts.whole(), scales}).output();
  replaceReaders(parts, splitAgain(parts, whole, parts.axis, parts.sizes, rewriter), rewriter);
  return true;
}

bool hoistElementwise(Node& split, Rewriter& rewriter) {
  const auto parts = partsOf(split);
  return parts &&
         (hoistUnary(*parts, rewriter) || hoistConstantOperand(*parts, op::Add, rewriter) ||
          hoistConstantOperand(*parts, op::Mul, rewriter) || hoistDequantization(*parts, rewriter));
}

/// The sizes of the readers' results along `axis`, if they agree along all others.
std::optional<Ints> sizesAlong(const Parts& parts, size_t axis) {
  const Dims& first = *parts.readers[0]->output()->shape();
  Ints sizes;
  for (const Node* reader : parts.readers) {
    Dims shape = *reader->output()->shape();
    sizes.push_back(shape[axis].constant().value_or(0));
    shape[axis] = first[axis];
    if (sizes.back() <= 0 || !std::ranges::equal(shape, first)) return std::nullopt;
  }
  return sizes;
}

// Reshape(a), Reshape(b), ... of Split(x) -> Split(Reshape(x))
//
// The axes before the split one form rows, each of which holds the parts end to end. So they do
// after reshaping, for an axis that as many rows precede.
bool hoistReshapes(Node& split, Rewriter& rewriter) {
  const auto parts = partsOf(split);
  if (!parts) return false;
  for (size_t i = 0; i < parts->readers.size(); ++i) {
    const Node* reader = parts->readers[i];
    if (reader == nullptr || !isReshaping(reader->op()) || reader->input(0) != split.output(i) ||
        !reader->output()->rank() ||
        reader->output()->rank() != parts->readers[0]->output()->rank()) {
      return false;
    }
  }
  const Dims& from = *parts->whole()->shape();
  const Dim rows = product(std::span(from).first(parts->axis));
  Dims shape = *parts->readers[0]->output()->shape();
  Dim before = 1;
  for (size_t axis = 0; axis < shape.size(); before = before * shape[axis++]) {
    const auto sizes = before == rows ? sizesAlong(*parts, axis) : std::nullopt;
    if (!sizes) continue;
    shape[axis] = std::reduce(sizes->begin(), sizes->end());
    const auto reshaping = planReshape(rewriter, from, shape);
    if (!reshaping) return false;
    Value* whole = reshaping->apply(rewriter, parts->whole());
    replaceReaders(*parts, splitAgain(*parts, whole, axis, *sizes, rewriter), rewriter);
    return true;
  }
  return false;
}

int64_t positionOf(const Ints& permutation, int64_t axis) {
  return std::ranges::find(permutation, axis) - permutation.begin();
}

// Transpose(a), Transpose(b), ... of Split(x) -> Split(Transpose(x))
//
// The commonest permutation is hoisted, and a part that had another gets the difference.
bool hoistTransposes(Node& split, Rewriter& rewriter) {
  const auto parts = partsOf(split);
  if (!parts || !haveLikeReaders(*parts) || !parts->readers[0]->is(op::Transpose)) return false;
  std::vector<Ints> permutations;
  for (const Node* reader : parts->readers) {
    auto permutation = permutationOf(*reader);
    if (!permutation || permutation->size() != parts->whole()->rank()) return false;
    permutations.push_back(std::move(*permutation));
  }
  const auto frequency = [&](const Ints& p) { return std::ranges::count(permutations, p); };
  const Ints common = std::ranges::max(permutations, {}, frequency);
  if (frequency(common) < 2) return false;

  Value* whole = rewriter.transpose(parts->whole(), common);
  const Node& hoisted =
      splitAgain(*parts, whole, positionOf(common, parts->axis), parts->sizes, rewriter);
  for (size_t i = 0; i < permutations.size(); ++i) {
    Value* part = hoisted.output(i);
    if (permutations[i] != common) {
      for (int64_t& axis : permutations[i]) axis = positionOf(common, axis);
      part = rewriter.createLike(*parts->readers[i], {part}, {{"perm", permutations[i]}}).output();
    }
    rewriter.replaceNode(*parts->readers[i], {part});
  }
  return true;
}

/// Values that are each index of one axis of a tensor, in order and without that axis.
struct Unbinding {
  size_t axis;
  Values slices;
};

std::optional<Unbinding> unbindingByGathers(const Value* x) {
  const auto count = static_cast<int64_t>(x->useCount());
  if (count < 2 || x->useCount() > kMostParts) return std::nullopt;
  const Node& first = x->uses().first->user();
  const auto axis = first.is(op::Gather) ? axisOf(first, 0) : std::nullopt;
  if (!axis || dimensionOf(x, *axis) != Dim(count)) return std::nullopt;
  Unbinding unbinding{*axis, Values(count)};
  for (const Use& use : x->uses()) {
    const Node& gather = use.user();
    if (!gather.is(op::Gather) || use.index() != 0 || &gather.graph() != x->graph() ||
        axisOf(gather, 0) != axis || gather.input(1)->rank() != 0U) {
      return std::nullopt;
    }
    const auto index = normalizeAxis(intOf(gather.input(1)).value_or(count), count);
    if (!index || unbinding.slices[*index] != nullptr) return std::nullopt;
    unbinding.slices[*index] = gather.output();
  }
  return unbinding;
}

std::optional<Unbinding> unbindingBySqueezes(Node& split, const Value* x) {
  const auto parts = split.input(0) == x ? partsOf(split) : std::nullopt;
  if (!parts) return std::nullopt;
  Dims squeezed = *x->shape();
  squeezed.erase(squeezed.begin() + parts->axis);
  Unbinding unbinding{parts->axis, {}};
  for (size_t i = 0; i < parts->readers.size(); ++i) {
    const Node* reader = parts->readers[i];
    if (parts->sizes[i] != 1 || reader == nullptr || !isReshaping(reader->op()) ||
        reader->input(0) != split.output(i) || !reader->output()->rank() ||
        !std::ranges::equal(*reader->output()->shape(), squeezed)) {
      return std::nullopt;
    }
    unbinding.slices.push_back(reader->output());
  }
  return unbinding;
}

// Gather(t, 0), Gather(t, 1), ... of t = Transpose(Reshape(x)) -> Split(Transpose(Reshape(x)))
//
// This is how one projection is taken apart into Q, K and V. Where the Reshape leaves the gathered
// axis merged with the next, each index is a range of that axis.
bool unbindBySplit(Node& node, Rewriter& rewriter) {
  const Value* stacked = node.output();
  Node* oldSplit = soleReader(stacked, op::Split);
  const auto unbinding =
      oldSplit != nullptr ? unbindingBySqueezes(*oldSplit, stacked) : unbindingByGathers(stacked);
  if (!unbinding) return false;
  const bool transposes = node.is(op::Transpose);
  const Node* reshaping = transposes ? soleProducer(node.input(0)) : &node;
  if (reshaping == nullptr || !isReshaping(reshaping->op()) ||
      reshaping->output()->rank() != stacked->rank()) {
    return false;
  }
  Dims shape = *reshaping->output()->shape();
  Ints permutation(shape.size());
  std::iota(permutation.begin(), permutation.end(), 0);
  if (transposes) permutation = permutationOf(node).value_or(Ints{});
  if (permutation.size() != shape.size()) return false;
  const int64_t merged = permutation[unbinding->axis];
  const int64_t size = dimensionOf(reshaping->output(), merged + 1).constant().value_or(0);
  if (size <= 0) return false;
  shape[merged + 1] = shape[merged] * size;
  shape.erase(shape.begin() + merged);
  Value* x = reshaping->input(0);
  const auto merging = x->rank() ? planReshape(rewriter, *x->shape(), shape) : std::nullopt;
  if (!merging) return false;

  std::erase(permutation, merged);
  for (int64_t& axis : permutation) axis -= axis > merged ? 1 : 0;
  Value* whole = merging->apply(rewriter, x);
  if (transposes) whole = rewriter.createLike(node, {whole}, {{"perm", permutation}}).output();
  const Node& split =
      rewriter.split(whole, positionOf(permutation, merged), Ints(unbinding->slices.size(), size));
  for (size_t i = 0; i < unbinding->slices.size(); ++i) {
    rewriter.replace(unbinding->slices[i], split.output(i));
  }
  return true;
}

}  // namespace

void addSplitHoistingRules(RuleSet& rules) {
  rules.add({.name = "hoist-elementwise",
             .summary = "Add, multiply or cast ahead of a Split instead of in each part",
             .roots = {op::Split},
             .apply = hoistElementwise});
  rules.add({.name = "hoist-reshapes",
             .summary = "Reshape ahead of a Split instead of in each part",
             .roots = {op::Split},
             .apply = hoistReshapes});
  rules.add({.name = "hoist-transposes",
             .summary = "Transpose ahead of a Split instead of in each part",
             .roots = {op::Split},
             .apply = hoistTransposes});
  rules.add({.name = "unbind-by-split",
             .summary = "Turn Gathers of each index of a reshaped axis into one Split",
             .roots = {op::Transpose, op::Reshape},
             .apply = unbindBySplit});
}

}  // namespace onnxopt
