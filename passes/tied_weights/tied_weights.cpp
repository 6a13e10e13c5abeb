#include "passes/tied_weights/tied_weights.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "ir/ops/operands.h"
#include "passes/consumers/consumer_faults.h"
#include "passes/eval/evaluator.h"
#include "passes/framework/match.h"
#include "passes/framework/rewriter.h"
#include "passes/tied_weights/transposed_copy.h"

namespace onnxopt::tied_weights {
namespace {

constexpr size_t kMostTablesOfOneShape = 8;

/// Sharing takes a few nodes, which a small weight is worth only to a user who counts each byte.
/// Within the fold limit, folding would bring the copy back.
bool isWorthSharing(const Tensor& weights, uint64_t foldLimit) {
  constexpr uint64_t kSmallestBytes = uint64_t{1} << 20;
  return foldLimit == 0 || weights.byteSize() > std::max(foldLimit, kSmallestBytes);
}

bool looksUp(const Use& use) { return use.user().is(Op::Gather) && use.index() == 0; }

bool multiplies(const Use& use) {
  return (use.user().is(Op::MatMul) || use.user().is(Op::Gemm)) && use.index() == 1;
}

/// `product` of `table` transposed, in place of its weights. Gemm takes the table as it lies, where
/// a Transpose would leave it to the runtime not to copy it for each request.
Value* multiplyByTransposed(const Node& product, Value* table, Builder& builder) {
  Values inputs = product.inputs();
  inputs[1] = table;
  if (product.is(Op::Gemm)) {
    const auto flipped = static_cast<int64_t>(product.intAttribute("transB", 0) == 0);
    return builder.createLike(product, inputs, {{"transB", flipped}}).output();
  }
  Value* x = inputs[0];
  const auto rank = static_cast<int64_t>(x->rank().value_or(0));
  // Without allowzero, a computed 0 would copy a dimension.
  const bool mayBeEmpty = rank > 2 && !onnxopt::product(*x->shape()).isPositive();
  if (rank < 2 || builder.opset() < (mayBeEmpty ? 14 : 11) || !builder.has(Op::Gemm) ||
      !hasKernel(Op::Gemm, table->dtype(), builder.opset())) {
    return builder.createLike(product, {x, builder.transpose(table, {1, 0})}).output();
  }
  Value* rows = rank > 2 ? builder.create(Op::Flatten, {x}, {{"axis", rank - 1}}) : x;
  Node& gemm = builder.createNode(Op::Gemm, {rows, table}, {{"transB", int64_t{1}}});
  gemm.name = product.name;
  gemm.extras = product.extras;
  if (rank == 2) return gemm.output();
  Value* leading = builder.dimensions(x, 0, rank - 1);
  Value* target = builder.concat({leading, builder.list({table->constant()->dims()[0]})}, 0);
  Attributes attributes;
  if (mayBeEmpty) attributes.push_back({"allowzero", int64_t{1}});
  return builder.create(Op::Reshape, {gemm.output(), target}, std::move(attributes));
}

// Gather(e, ids), MatMul(x, t) -> Gather(e, ids), Gemm<transB = 1>(x, e), where t is e transposed.
//
// Only a weight with the transposed shape of a table is read at all.
class WeightTier {
 public:
  bool operator()(Node& product, Rewriter& rewriter) {
    const Value* weights = product.input(1);
    const TensorPtr& tensor = weights->constant();
    if (tensor == nullptr || tensor->rank() != 2 ||
        !isWorthSharing(*tensor, rewriter.foldLimit()) || weights->useCount() > kMostSiblings ||
        !std::ranges::all_of(weights->uses(), multiplies)) {
      return false;
    }
    auto [known, isNew] = originals_.try_emplace(weights, nullptr);
    if (isNew) known->second = findOriginal(*tensor, rewriter);
    Value* table = known->second;
    // The table may have gone since, with its last reader.
    if (table == nullptr || !table->isConstant()) return false;
    rewriter.replaceNode(product, {multiplyByTransposed(product, table, rewriter)});
    return true;
  }

 private:
  Value* findOriginal(const Tensor& copy, const Rewriter& rewriter) {
    if (!tables_) listTables(rewriter.model());
    const auto found = tables_->find(Ints{copy.dims()[1], copy.dims()[0]});
    if (found == tables_->end()) return nullptr;
    const auto table = std::ranges::find_if(found->second, [&](const Value* each) {
      return each->constant() != nullptr &&
             isTransposedCopy(copy, *each->constant(), rewriter.evaluator().threads());
    });
    return table != found->second.end() ? *table : nullptr;
  }

  void listTables(const Model& model) {
    tables_.emplace();
    for (Value* constant : model.constants()) {
      const TensorPtr& tensor = constant->constant();
      if (tensor == nullptr || tensor->rank() != 2 ||
          std::ranges::none_of(constant->uses(), looksUp))
        continue;
      std::vector<Value*>& alike = (*tables_)[tensor->dims()];
      if (alike.size() < kMostTablesOfOneShape) alike.push_back(constant);
    }
  }

  /// The constants in which a Gather looks things up, by shape.
  std::optional<absl::flat_hash_map<Ints, std::vector<Value*>>> tables_;
  /// For each weight that was compared: the table of which it is a copy, or null.
  absl::flat_hash_map<const Value*, Value*> originals_;
};

void addTyingRules(RuleSet& rules) {
  /// Gemm reads the table with `transB`.
  rules.add({.name = "share-transposed-table",
             .summary = "Multiply by an embedding table instead of by its transposed copy",
             .roots = {Op::MatMul, Op::Gemm},
             .apply = WeightTier(),
             // narrow cannot cut the positions once they are flattened for the Gemm.
             .late = true});
}

}  // namespace

Pass pass() {
  return {.name = "tie-weights",
          .summary = "Keep one copy of a weight that is also stored transposed",
          .addRules = addTyingRules};
}

}  // namespace onnxopt::tied_weights
