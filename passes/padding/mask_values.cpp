#include "passes/padding/mask_values.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ir/ops/operands.h"
#include "ir/tensor/mask_thresholds.h"
#include "passes/framework/match.h"

namespace onnxopt::padding {
namespace {

using Kind = MaskValue::Kind;

/// The longest chain of operators that is followed back from attention.
constexpr int kLongestMaskChain = 48;

MaskValue exactly(double number) { return {Kind::Exactly, number}; }
MaskValue truthValue(bool truth) { return exactly(truth ? 1 : 0); }
bool isExact(const MaskValue& value) { return value.kind == Kind::Exactly; }

MaskValue nearIfHidden(double number) {
  return number <= kHighestHidingScore ? MaskValue{Kind::Near, number} : MaskValue();
}

std::optional<bool> truthOf(const MaskValue& value) {
  if (isExact(value)) return value.number != 0;
  return value.kind == Kind::OtherThan && value.number == 0 ? std::optional(true) : std::nullopt;
}

/// Arithmetic such as `1 - mask` makes sense only for a mask of zeros and ones.
MaskValue asZeroOrOne(const MaskValue& value) { return value.isMask ? exactly(1) : value; }

MaskValue sumOfMasks(const MaskValue& a, const MaskValue& b) {
  if (isExact(a) && isExact(b)) return exactly(a.number + b.number);
  const auto partOf = [](const MaskValue& x) { return isExact(x) || x.isHidden() ? x.number : 0; };
  return nearIfHidden(partOf(a) + partOf(b));
}

MaskValue productOfMasks(const MaskValue& a, const MaskValue& b) {
  if (isExact(a) && isExact(b)) return exactly(a.number * b.number);
  if (a.is(0) || b.is(0)) return exactly(0);
  const bool scales = (isExact(a) && b.kind == Kind::Near) || (isExact(b) && a.kind == Kind::Near);
  return scales ? nearIfHidden(a.number * b.number) : MaskValue();
}

/// What holds for elements that come from `a` or from `b`.
MaskValue eitherOf(const MaskValue& a, const MaskValue& b) {
  if (isExact(a) && b.is(a.number)) return a;
  return a.isHidden() && b.isHidden() ? nearIfHidden(std::max(a.number, b.number)) : MaskValue();
}

MaskValue comparisonOf(Op op, const MaskValue& a, const MaskValue& b) {
  if (op == Op::Equal && a.number == b.number) {
    const auto differs = [](const MaskValue& x, const MaskValue& y) {
      return x.kind == Kind::OtherThan && isExact(y);
    };
    if (differs(a, b) || differs(b, a)) return truthValue(false);
  }
  if (!isExact(a) || !isExact(b)) return {};
  const bool allowsEqual = op == Op::Equal || op == Op::GreaterOrEqual || op == Op::LessOrEqual;
  const bool allowsLess = op == Op::Less || op == Op::LessOrEqual;
  const bool allowsGreater = op == Op::Greater || op == Op::GreaterOrEqual;
  return truthValue((allowsEqual && a.number == b.number) || (allowsLess && a.number < b.number) ||
                    (allowsGreater && a.number > b.number));
}

MaskValue castOf(const MaskValue& value, DType to) {
  if (to == DType::Bool) return truthOf(value) ? truthValue(*truthOf(value)) : MaskValue();
  if (isExact(value)) return value;
  return (value.kind == Kind::Near && isFloat(to)) || value.isMask ? value : MaskValue();
}

/// For an elementwise node of up to three operands.
MaskValue applyToMasks(const Node& node, const MaskValue& a, const MaskValue& b,
                       const MaskValue& c) {
  switch (node.op()) {
    case Op::Cast:
      return castOf(a, node.output()->dtype());
    case Op::Not:
      return truthOf(a) ? truthValue(!*truthOf(a)) : MaskValue();
    case Op::And:
    case Op::Or: {
      const double deciding = node.is(Op::Or) ? 1 : 0;
      return a.is(deciding) || b.is(deciding) ? exactly(deciding) : eitherOf(a, b);
    }
    case Op::Equal:
    case Op::Greater:
    case Op::GreaterOrEqual:
    case Op::Less:
    case Op::LessOrEqual:
      return comparisonOf(node.op(), a, b);
    case Op::Where:
      if (!truthOf(a)) return eitherOf(b, c);
      return *truthOf(a) ? b : c;
    case Op::Add:
      return sumOfMasks(isExact(b) ? asZeroOrOne(a) : a, isExact(a) ? asZeroOrOne(b) : b);
    case Op::Sum:
      return sumOfMasks(sumOfMasks(a, b), node.inputCount() == 3 ? c : exactly(0));
    case Op::Sub:
      return sumOfMasks(isExact(b) ? asZeroOrOne(a) : a,
                        productOfMasks(isExact(a) ? asZeroOrOne(b) : b, exactly(-1)));
    case Op::Mul:
      return productOfMasks(a, b);
    case Op::Div:
      return isExact(b) && b.number != 0 ? productOfMasks(a, exactly(1 / b.number)) : MaskValue();
    case Op::Max:
      return node.inputCount() == 2 ? eitherOf(a, b) : MaskValue();
    default:
      return {};
  }
}

/// Whether computing in double gave what a tensor of `dtype` holds, up to rounding.
bool fitsType(const MaskValue& value, DType dtype) {
  if (!isExact(value) || (isFloat(dtype) && bitWidth(dtype) >= 16)) return true;
  const bool isWide = dtype == DType::Int32 || dtype == DType::Int64;
  const bool isInRange = isWide ? std::abs(value.number) <= std::numeric_limits<int32_t>::max()
                                : value.is(0) || value.is(1);
  return isInRange && value.number == std::trunc(value.number);
}

/// Early exit picks the rows of a mask that may have one for all by their number modulo its size.
const Value* withoutWrapping(const Value* rows) {
  const Node* wrapping = rows->producerIf(Op::Mod);
  return wrapping != nullptr ? wrapping->input(0) : rows;
}

}  // namespace

bool MaskValue::isHidden() const {
  return (kind == Kind::Exactly || kind == Kind::Near) && number <= kHighestHidingScore;
}

MaskValue MaskValues::atRealTokens(const Value& value, const RowAxes& axes) {
  return evaluate(value, {axes, true, layouts_.pickedRows() == nullptr}, 0);
}

MaskValue MaskValues::atPadding(const Value& value, const std::optional<AxisPart>& batch,
                                const AxisPart& key) {
  return evaluate(value, {{batch, {key}}, false, layouts_.pickedRows() == nullptr}, 0);
}

bool MaskValues::hidesPadding(const Value& value, const RowAxes& axes, const AxisPart& key) {
  const MaskValue padded = atPadding(value, axes.batch, key);
  if (value.dtype() == DType::Bool) return padded.is(0);
  // Lowering all scores alike hides none.
  return padded.isHidden() && !atRealTokens(value, axes).isHidden();
}

MaskValue MaskValues::evaluate(const Value& value, const Query& query, int depth) {
  if (value.isConstant() || value.producerIf(Op::ConstantOfShape) != nullptr) {
    const std::optional<double> fill = fillOf(&value);
    return fill ? exactly(*fill) : MaskValue();
  }
  if (query.axes.mayBroadcast || query.axes.positions.empty()) return {};
  if (const std::optional<MaskValue> known = valueAtSource(value, query)) return *known;
  if (value.producer() == nullptr || depth == kLongestMaskChain) return {};
  for (const auto& [asked, answer] : known_[&value]) {
    const bool isSame = asked.isReal == query.isReal && asked.hasAllRows == query.hasAllRows;
    if (isSame && asked.axes.matches(query.axes)) return answer;
  }
  MaskValue answer = evaluateNode(*value.producer(), query, depth + 1);
  if (!fitsType(answer, value.dtype())) answer = {};
  known_[&value].emplace_back(query, answer);
  return answer;
}

MaskValue MaskValues::evaluateNode(const Node& node, const Query& query, int depth) {
  const std::optional<size_t> normalized = softmaxAxisOf(node);
  if (!query.isReal && normalized && query.axes.hasPositionsOn(*normalized)) {
    return evaluate(*node.input(0), query, depth).isHidden() ? exactly(0) : MaskValue();
  }
  const bool picksRows = !query.hasAllRows && node.is(Op::Gather) && query.axes.batch &&
                         withoutWrapping(node.input(1)) == layouts_.pickedRows() &&
                         axisOf(node) == query.axes.batch->axis;
  if (picksRows) return evaluate(*node.input(0), {query.axes, query.isReal, true}, depth);

  const bool copies = onlyCopies(node.op());
  if (!copies && (!isElementwise(node.op()) || node.inputCount() > 3)) return {};
  const auto axes = operandAxes(node, query.axes, shapeFor(query));
  if (!axes) return {};
  const auto operand = [&](size_t i) {
    if (node.input(i) == nullptr) return MaskValue();
    return evaluate(*node.input(i), {(*axes)[i], query.isReal, query.hasAllRows}, depth);
  };
  return copies ? operand(0) : applyToMasks(node, operand(0), operand(1), operand(2));
}

std::optional<MaskValue> MaskValues::valueAtSource(const Value& value, const Query& query) const {
  const auto indicator = std::ranges::find(indicators_, &value, &PaddingIndicator::value);
  if (indicator == indicators_.end()) return std::nullopt;
  RowAxes own{.positions = {{*value.rank() - 1}}};
  if (shapeFor(query).batch != 1) own.batch = AxisPart{0};
  if (!query.hasAllRows || !query.axes.matches(own)) return MaskValue();
  const auto number = static_cast<double>(indicator->atPadding);
  if (!query.isReal) return exactly(number);
  if (indicator->decides && indicator->isIntegerMask && number == 1) return exactly(0);
  return indicator->decides ? MaskValue{Kind::OtherThan, number, indicator->isIntegerMask}
                            : MaskValue();
}

BatchShape MaskValues::shapeFor(const Query& query) const {
  return {query.hasAllRows ? layouts_.wholeBatch() : layouts_.batch(), layouts_.sequence()};
}

}  // namespace onnxopt::padding
