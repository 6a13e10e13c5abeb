#include "passes/fuse/einsum.h"

#include <absl/algorithm/container.h>

#include <algorithm>
#include <array>
#include <functional>

#include "ir/ops/einsum.h"
#include "ir/ops/operands.h"
#include "passes/consumers/consumer_faults.h"
#include "passes/consumers/quantized_groups.h"
#include "passes/framework/reshaping.h"
#include "passes/framework/rewriter.h"

namespace onnxopt::fuse {
namespace {

/// A tensor with a label for each axis.
struct Labelled {
  Value* value;
  Ints labels;
  /// Of `value`, or of the reshape that is planned for it.
  Dims shape = value->type.shape.value_or(Dims(labels.size()));

  bool has(int64_t label) const { return absl::c_contains(labels, label); }
  int64_t axisOf(int64_t label) const { return absl::c_find(labels, label) - labels.begin(); }
  Dim sizeOf(int64_t label) const { return shape[axisOf(label)]; }
};

/// Those of `labels` that satisfy `test`.
Ints labelsWhere(Ints labels, auto test) {
  std::erase_if(labels, std::not_fn(test));
  return labels;
}

Ints joined(Ints front, const Ints& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

/// The orders in which two operands meet in a MatMul, or in a Mul if nothing is summed. Rows and
/// columns beyond one of each become batch axes that broadcast, so no size is ever needed.
struct Contraction {
  Ints left;
  Ints right;
  Ints result;
  bool sums = false;

  /// `wanted` are the labels that are still needed afterwards.
  Contraction(const Labelled& a, const Labelled& b, const Ints& wanted) {
    const Ints all = joined(a.labels, labelsWhere(b.labels, [&](int64_t l) { return !a.has(l); }));
    const Ints inner = labelsWhere(all, [&](int64_t l) {
      // MatMul does not broadcast the axis that it sums.
      return a.has(l) && b.has(l) && !absl::c_contains(wanted, l) &&
             (a.sizeOf(l) == 1) == (b.sizeOf(l) == 1);
    });
    if (inner.empty()) {
      left = right = result = all;
      return;
    }
    sums = true;
    const auto lastOf = [](const Ints& labels) {
      return Ints(labels.end() - (labels.empty() ? 0 : 1), labels.end());
    };
    const Ints row = lastOf(labelsWhere(a.labels, [&](int64_t l) { return !b.has(l); }));
    const Ints column = lastOf(labelsWhere(b.labels, [&](int64_t l) { return !a.has(l); }));
    const Ints matrices = joined(joined(row, column), {inner.back()});
    const Ints batch = labelsWhere(all, [&](int64_t l) { return !absl::c_contains(matrices, l); });
    left = joined(batch, {row.empty() ? kSpareRow : row[0], inner.back()});
    right = joined(batch, {inner.back(), column.empty() ? kSpareColumn : column[0]});
    result = joined(batch, {left[batch.size()], right.back()});
  }

 private:
  /// Labels that no equation has, for the axis of size 1 that makes a matrix of a vector.
  static constexpr int64_t kSpareRow = 1 << 16;
  static constexpr int64_t kSpareColumn = kSpareRow + 1;
};

/// How to bring a tensor into an order of labels. Those that it lacks become axes of size 1, unless
/// they lead, where broadcasting adds them.
struct Arrangement {
  Ints permutation;
  Ints newAxes;

  Arrangement(const Labelled& x, const Ints& order) {
    for (const int64_t label : order) {
      if (x.has(label)) {
        permutation.push_back(x.axisOf(label));
      } else if (!permutation.empty()) {
        newAxes.push_back(std::ssize(permutation) + std::ssize(newAxes));
      }
    }
  }

  Value* apply(Builder& builder, Value* x) const {
    return builder.unsqueeze(transposeIfNeeded(builder, x, permutation), newAxes);
  }
};

Value* arrangedAs(const Ints& order, const Labelled& x, Builder& builder) {
  return Arrangement(x, order).apply(builder, x.value);
}

Labelled summedDownTo(const Ints& wanted, const Labelled& x, Builder& builder) {
  Ints axes;
  for (const int64_t label : x.labels) {
    if (!absl::c_contains(wanted, label)) axes.push_back(x.axisOf(label));
  }
  return {axes.empty() ? x.value : builder.reduce(Op::ReduceSum, x.value, axes, false),
          labelsWhere(x.labels, [&](int64_t l) { return absl::c_contains(wanted, l); })};
}

Labelled contracted(Labelled a, Labelled b, const Ints& wanted, Builder& builder) {
  a = summedDownTo(joined(wanted, b.labels), a, builder);
  b = summedDownTo(joined(wanted, a.labels), b, builder);
  const Contraction contraction(a, b, wanted);
  Value* left = arrangedAs(contraction.left, a, builder);
  Value* right = arrangedAs(contraction.right, b, builder);
  // A vector on the left would lose the axis that stands for its one row.
  if (contraction.sums && left->rank() == 1) left = builder.unsqueeze(left, {0});
  Value* product = builder.create(contraction.sums ? Op::MatMul : Op::Mul, {left, right});
  return summedDownTo(wanted, {product, contraction.result}, builder);
}

/// The equation, unless it takes a diagonal.
std::optional<EinsumEquation> equationWithoutDiagonals(const Node& einsum) {
  auto equation = equationOf(einsum);
  const auto repeats = [](Ints labels) {
    std::ranges::sort(labels);
    return std::ranges::adjacent_find(labels) != labels.end();
  };
  return equation && std::ranges::none_of(equation->operands, repeats) ? equation : std::nullopt;
}

/// Whether one MatMul and Transposes do the work, with `a` on the left.
bool isPlainProduct(const Labelled& a, const Labelled& b, const Ints& result) {
  const Contraction contraction(a, b, result);
  const auto agrees = [&](int64_t label) {
    return !b.has(label) || a.sizeOf(label) == b.sizeOf(label);
  };
  if (!contraction.sums || !std::ranges::is_permutation(contraction.result, result) ||
      !std::ranges::all_of(a.labels, agrees)) {
    return false;
  }
  const Arrangement left(a, contraction.left);
  const Arrangement right(b, contraction.right);
  // Only a bare matrix on the right broadcasts against a batch that is empty.
  const bool broadcasts = a.labels.size() != result.size() ||
                          (b.labels.size() != result.size() && b.labels.size() != 2);
  return left.newAxes.empty() && right.newAxes.empty() && !broadcasts;
}

/// Joins `axis` of the second term to the next one, if they stand so in each term that has either.
/// They must have the same constant sizes everywhere, and not be in all terms, as batch axes are.
bool mergeNeighbors(std::span<Labelled> terms, size_t axis) {
  const Dim outer = terms[1].shape[axis];
  const Dim inner = terms[1].shape[axis + 1];
  const int64_t first = terms[1].labels[axis];
  const int64_t second = terms[1].labels[axis + 1];
  const auto lacksBoth = [&](const Labelled& x) { return !x.has(first) && !x.has(second); };
  const auto fits = [&](const Labelled& x) {
    return lacksBoth(x) || (x.has(first) && x.has(second) && x.sizeOf(first) == outer &&
                            x.sizeOf(second) == inner && x.axisOf(second) == x.axisOf(first) + 1);
  };
  if (!(outer * inner).isConstant() || !(outer * inner).isPositive() ||
      std::ranges::none_of(terms, lacksBoth) || !std::ranges::all_of(terms, fits)) {
    return false;
  }
  for (Labelled& x : terms) {
    if (lacksBoth(x)) continue;
    const int64_t gone = x.axisOf(second);
    x.shape[gone - 1] = outer * inner;
    x.shape.erase(x.shape.begin() + gone);
    x.labels.erase(x.labels.begin() + gone);
  }
  return true;
}

// Einsum<"abc,cd->abd">(x, w) -> MatMul(x, w)
//
// The same sums of the same products. Factors and biases fold into MatMul, and runtimes pack its
// weights. The heads of a weight, as in "abc,chd->abhd", become one axis for the product.
bool replaceEinsum(Node& einsum, Rewriter& rewriter) {
  const auto equation = einsum.inputCount() == 2 ? equationWithoutDiagonals(einsum) : std::nullopt;
  if (!equation || einsum.output()->rank() != equation->result.size() ||
      !rewriter.has(Op::MatMul) || !rewriter.has(Op::Transpose) ||
      !hasKernel(Op::MatMul, einsum.input(0)->dtype(), rewriter.opset()) ||
      isInQuantizedGroup(einsum)) {
    return false;
  }
  const size_t first = einsum.input(0)->isConstant() ? 1 : 0;
  for (const size_t side : {first, 1 - first}) {
    std::array terms{Labelled{einsum.input(side), equation->operands[side]},
                     Labelled{einsum.input(1 - side), equation->operands[1 - side]},
                     Labelled{einsum.output(), equation->result}};
    auto& [a, b, result] = terms;
    for (size_t axis = 0; axis + 1 < b.labels.size();) axis += mergeNeighbors(terms, axis) ? 0 : 1;
    const auto intoA = planReshape(rewriter, *a.value->shape(), a.shape);
    const auto intoB = planReshape(rewriter, *b.value->shape(), b.shape);
    const auto back = planReshape(rewriter, result.shape, *result.value->shape());
    if (!intoA || !intoB || !back || !isPlainProduct(a, b, result.labels)) continue;
    a.value = intoA->apply(rewriter, a.value);
    b.value = intoB->apply(rewriter, b.value);
    const Labelled product = contracted(a, b, result.labels, rewriter);
    rewriter.replaceNode(einsum,
                         {back->apply(rewriter, arrangedAs(result.labels, product, rewriter))});
    return true;
  }
  return false;
}

}  // namespace

Value* decomposeEinsum(const Node& einsum, Builder& builder) {
  constexpr std::array kNeeded{Op::MatMul, Op::Mul, Op::ReduceSum, Op::Transpose, Op::Unsqueeze};
  const auto equation = equationWithoutDiagonals(einsum);
  if (!equation || !std::ranges::all_of(kNeeded, [&](Op op) { return builder.has(op); })) {
    return nullptr;
  }
  Labelled x{einsum.input(0), equation->operands[0]};
  for (size_t i = 1; i < einsum.inputCount(); ++i) {
    Ints wanted = equation->result;
    for (const Ints& later : std::span(equation->operands).subspan(i + 1)) {
      wanted = joined(std::move(wanted), later);
    }
    x = contracted(x, {einsum.input(i), equation->operands[i]}, wanted, builder);
  }
  return arrangedAs(equation->result, summedDownTo(equation->result, x, builder), builder);
}

void addEinsumRules(RuleSet& rules) {
  /// Sizes that are known to agree, and one summed axis. Neighbouring axes of constant size, such
  /// as the heads of a weight, count as one.
  rules.add({.name = "replace-einsum",
             .summary = "Use MatMul for an Einsum that multiplies matrices",
             .roots = {Op::Einsum},
             .apply = replaceEinsum});
}

}  // namespace onnxopt::fuse
