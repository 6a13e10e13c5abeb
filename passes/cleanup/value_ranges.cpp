// Comparisons that a value's range decides: a probability is never above 2.

#include "passes/cleanup/value_ranges.h"

#include <optional>

#include "passes/framework/rewriter.h"
#include "passes/framework/value_range.h"
#include "passes/shapes/input_dimensions.h"

namespace onnxopt::cleanup {
namespace {

bool neverHolds(const Node& comparison) {
  const bool isLess = comparison.is(Op::Less) || comparison.is(Op::LessOrEqual);
  const bool isStrict = comparison.is(Op::Less) || comparison.is(Op::Greater);
  const ValueRange larger = rangeOf(comparison.input(isLess ? 1 : 0));
  const ValueRange smaller = rangeOf(comparison.input(isLess ? 0 : 1));
  return isStrict ? larger.high <= smaller.low : larger.high < smaller.low;
}

// Greater(Softmax(x), 2) -> false
//
// No comparison is ever decided to be true, because NaN makes each of them false.
class ComparisonDecider {
 public:
  bool operator()(Node& comparison, Rewriter& rewriter) {
    const Dims* shape = comparison.output()->shape();
    if (shape == nullptr || comparison.isUnused() || !neverHolds(comparison)) return false;
    if (!inputs_) inputs_.emplace(rewriter.model());
    if (!inputs_->covers(*shape)) return false;
    const TensorPtr no = Tensor::scalar(DType::Bool, 0)->reshaped({1});
    rewriter.replaceNode(comparison,
                         {rewriter.create(Op::ConstantOfShape, {inputs_->build(rewriter, *shape)},
                                          {{"value", no}})});
    return true;
  }

 private:
  std::optional<InputDimensions> inputs_;
};

}  // namespace

void addValueRangeRules(RuleSet& rules) {
  /// It knows the ranges of probabilities, entropies and simple arithmetic on them. It never
  /// decides that a comparison is true, because NaN would make it false.
  rules.add({.name = "decide-comparison",
             .summary = "Replace a comparison that the range of its values rules out by false",
             .roots = {Op::Greater, Op::GreaterOrEqual, Op::Less, Op::LessOrEqual},
             .apply = ComparisonDecider(),
             .minOpset = 9});
}

}  // namespace onnxopt::cleanup
