#include "passes/padding/token_flags.h"

#include <algorithm>

#include "ir/ops/operands.h"

namespace onnxopt::padding {
namespace {

/// Whether `read` selects the same positions in every row.
bool readsEachRow(const PositionRead& read) {
  const bool isFlat = read.layout.batch && read.layout.batch->axis == read.layout.position.axis;
  return read.node->is(Op::Slice) || (read.node->is(Op::Gather) && !isFlat);
}

/// What `read` would select from `grid`, which is [batch, sequence].
Value* selectLike(Builder& builder, const PositionRead& read, Value* grid) {
  const Node& node = *read.node;
  if (node.is(Op::Slice)) {
    const auto ranges = *rangesOf(node);
    const SliceRange& range =
        *std::ranges::find(ranges, read.layout.position.axis, &SliceRange::axis);
    return builder.slice(grid, {range.start.offset()}, {range.end.offset()}, {1}, {range.step});
  }
  Value* indices = node.input(1);
  if (node.is(Op::GatherND))
    return builder.create(Op::GatherND, {grid, indices}, node.attributes());
  const Attributes alongSequence = {{"axis", int64_t{1}}};
  if (node.is(Op::GatherElements)) {
    return builder.create(Op::GatherElements, {grid, builder.create(Op::Flatten, {indices})},
                          alongSequence);
  }
  if (readsEachRow(read)) return builder.create(Op::Gather, {grid, indices}, alongSequence);
  if (read.layout.isSequenceMajor()) grid = builder.transpose(grid, {1, 0});
  return builder.create(Op::Gather, {builder.reshape(grid, {-1}), indices});
}

/// Float tensors that are all zero unless a padded position matters.
Values reasonsToComputeAll(Builder& builder, Value* real, const PaddingFlow& flow,
                           PackedBatches batches) {
  const auto negated = [&](Value* flags) {
    return builder.cast(builder.create(Op::Not, {flags}), DType::Float);
  };
  Value* padded = negated(real);
  Value* ones = builder.cast(real, DType::Float);
  Values reasons;
  for (const PositionRead& read : flow.reads) reasons.push_back(selectLike(builder, read, padded));
  const bool isUnproven = !flow.leak.empty() || batches == PackedBatches::RightPadded;
  if ((flow.needsTokenInEachRow || isUnproven) && std::ranges::none_of(flow.reads, readsEachRow)) {
    Value* lengths = builder.reduce(Op::ReduceSum, ones, {1}, /*keepDims=*/true);
    reasons.push_back(negated(builder.cast(lengths, DType::Bool)));
  }
  if (batches == PackedBatches::RightPadded) {
    Value* padsSoFar = builder.create(Op::CumSum, {padded, builder.scalar(DType::Int64, 1)});
    reasons.push_back(builder.create(Op::Mul, {padsSoFar, ones}));
  }
  return reasons;
}

}  // namespace

TokenFlags buildTokenFlags(Builder& builder, Value* ids, const PaddingSource& source,
                           const PaddingFlow& flow, PackedBatches batches) {
  Value* real = buildRealTokens(builder, ids, source);
  if (real->rank() == 1) real = builder.unsqueeze(real, {0});
  Values reasons = reasonsToComputeAll(builder, real, flow, batches);
  // Attention drops a mask that hides nothing but padding, so it must not hide other tokens.
  if (source.confirmingMask) {
    Value* hidden = builder.create(Op::Not, {buildConfirmedTokens(builder, source)});
    reasons.push_back(builder.cast(builder.create(Op::And, {real, hidden}), DType::Float));
  }
  if (reasons.empty()) return {real, real};

  Value* count = nullptr;
  for (Value* reason : reasons) {
    Value* sum = builder.reduce(Op::ReduceSum, reason, {}, /*keepDims=*/false);
    count = count != nullptr ? builder.create(Op::Add, {count, sum}) : sum;
  }
  Value* inFull = builder.create(Op::Greater, {count, builder.scalar(DType::Float, 0)});
  return {real, builder.create(Op::Or, {real, inFull}), inFull};
}

}  // namespace onnxopt::padding
