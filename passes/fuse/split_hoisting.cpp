#include "passes/fuse/split_hoisting.h"

#include <algorithm>
#include <numeric>

#include "ir/tensor/movement.h"
#include "passes/consumers/consumer_faults.h"
#include "passes/framework/match.h"
#include "passes/framework/rewriter.h"
#include "passes/fuse/affine.h"
#include "passes/fuse/split_parts.h"

namespace onnxopt::fuse {
namespace {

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

/// Whether the reader of part `i` treats each index of the split axis alone, and reads nothing else
/// but what the first reader does.
bool repeatsFirstReader(const Parts& parts, size_t i) {
  const Node& reader = *parts.readers[i];
  const Node& first = *parts.readers[0];
  const auto isShared = [&](const Use& use) {
    return use.value() == first.input(use.index()) &&
           (use.value() == nullptr || use.value()->producer() == nullptr);
  };
  if (reader.input(0) != parts.split.output(i) || reader.outputCount() != 1 ||
      reader.inputCount() != first.inputCount() ||
      reader.output()->rank() != parts.whole()->rank() ||
      !std::ranges::all_of(reader.operands().subspan(1), isShared) ||
      !sameAttributes(reader.attributes(), first.attributes())) {
    return false;
  }
  const auto demand = demandOn(reader, parts.axis);
  return demand && demand->size() == 1 && demand->front().operand == 0 &&
         demand->front().axis == parts.axis;
}

// f(a), f(b), ... of Split(x) -> Split(f(x)), for an f that is independent along the split axis.
//
// Copies are left to hoist-layout, and layers and quantizers to the kernels that fuse them.
bool hoistCommonReader(const Parts& parts, Rewriter& rewriter) {
  if (!haveLikeReaders(parts)) return false;
  const Node& first = *parts.readers[0];
  if (onlyCopies(first.op()) || isLayer(first.op()) || flowOf(first.op()) == Flow::Quantization) {
    return false;
  }
  for (size_t i = 0; i < parts.readers.size(); ++i) {
    if (!repeatsFirstReader(parts, i)) return false;
  }
  if (!hasKernel(Op::Split, first.output()->dtype(), rewriter.opset())) return false;
  Values inputs = first.inputs();
  inputs[0] = parts.whole();
  Value* whole = rewriter.createLike(first, inputs).output();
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
  rows.reserve(constants.size());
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
  constants.reserve(parts.readers.size());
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
  if (!haveLikeReaders(parts) || !parts.readers[0]->is(Op::Mul)) return false;
  const Node* cast = parts.whole()->producerIf(Op::Cast);
  const Node* product = cast != nullptr ? cast->input(0)->producerIf(Op::MatMulInteger) : nullptr;
  const Node* quantizer =
      product != nullptr ? product->input(0)->producerIf(Op::DynamicQuantizeLinear) : nullptr;
  Value* scale = quantizer != nullptr ? quantizer->output(1) : nullptr;
  std::vector<TensorPtr> constants;
  for (size_t i = 0; i < parts.readers.size(); ++i) {
    const Node* mul = parts.operand(i)->producerIf(Op::Mul);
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
         (hoistCommonReader(*parts, rewriter) || hoistConstantOperand(*parts, Op::Add, rewriter) ||
          hoistConstantOperand(*parts, Op::Mul, rewriter) || hoistDequantization(*parts, rewriter));
}

}  // namespace

void addSplitHoistingRules(RuleSet& rules) {
  /// Activations too. All parts have the same reader, which treats each index alone. Or constants
  /// vary along the split axis only, and most parts have one.
  rules.add({.name = "hoist-elementwise",
             .summary = "Add, multiply or cast ahead of a Split instead of in each part",
             .roots = {Op::Split},
             .apply = hoistElementwise});
}

}  // namespace onnxopt::fuse
