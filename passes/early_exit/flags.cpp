#include "passes/early_exit/flags.h"

#include "ir/model.h"
#include "ir/ops/operands.h"
#include "passes/framework/match.h"

namespace onnxopt::early_exit {
namespace {

bool isNumber(DType dtype) { return isFloat(dtype) || isInteger(dtype); }

Flag negationOf(Flag flag) {
  flag.negated = !flag.negated;
  return flag;
}

Flag asOwnRoot(Value* value, Flag::Kind kind) {
  return {.kind = kind, .root = value, .isRowForRow = value != nullptr && vectorAxisOf(*value)};
}

}  // namespace

Value* buildExceptions(Builder& builder, const Condition& condition) {
  Value* flags = condition.root;
  if (flags->dtype() != DType::Bool) flags = builder.cast(flags, DType::Bool);
  return condition.truth ? builder.create(Op::Not, {flags}) : flags;
}

std::optional<int64_t> vectorAxisOf(const Value& value) {
  const Dims* shape = value.shape();
  const auto isLong = [](Dim dim) { return dim != 1; };
  if (shape == nullptr || std::ranges::count_if(*shape, isLong) != 1) return std::nullopt;
  return std::ranges::find_if(*shape, isLong) - shape->begin();
}

bool Flag::isFixed() const {
  return root->isConstant() || root->producerIf(Op::ConstantOfShape) != nullptr;
}

bool Flag::isAlwaysZero() const {
  const std::optional<double> value = fillOf(root);
  return value && (*value != 0) == negated;
}

Flags::Flags(const DataFlow& flow) {
  for (Step step = 0; step < flow.size(); ++step) {
    const Node& node = flow.node(step);
    if (std::optional<Flag> view = asView(node)) {
      view->isRowForRow = view->isRowForRow && vectorAxisOf(*node.output()) &&
                          product(*node.output()->shape()) == product(*view->root->shape());
      flags_[node.output()] = *view;
    } else if (const Flag::Kind kind = kindOfResult(node); kind != Flag::Kind::Data) {
      for (Value* output : node.outputs()) flags_[output] = asOwnRoot(output, kind);
    }
  }
}

Flag Flags::of(Value* value) const {
  if (const auto found = flags_.find(value); found != flags_.end()) return found->second;
  Flag flag = asOwnRoot(value, Flag::Kind::Data);
  const bool isFed = value->isInput() && value->graph()->owner() == nullptr;
  if (isNumber(value->dtype()) && (isFed || flag.isFixed())) flag.kind = Flag::Kind::Setting;
  if (value->dtype() == DType::Bool) flag.kind = Flag::Kind::Binary;
  return flag;
}

std::optional<bool> Flags::decidingTruthOf(const Node& node) const {
  const bool isOr = node.is(Op::Or) || node.is(Op::Max);
  const bool isAnd = node.is(Op::And) || node.is(Op::Min) || node.is(Op::Mul);
  if (!(isOr || isAnd) || node.inputCount() != 2) return std::nullopt;
  if (!of(node.input(0)).isBinary() || !of(node.input(1)).isBinary()) return std::nullopt;
  return isOr;
}

std::optional<Flag> Flags::asView(const Node& node) const {
  if (node.input(0) == nullptr) return std::nullopt;
  const Flag first = of(node.input(0));
  if (onlyRearranges(node.op()) && first.kind != Flag::Kind::Data) return first;
  if (node.is(Op::Sub) && scalarOf(node.input(0)) == 1 && of(node.input(1)).isBinary()) {
    return negationOf(of(node.input(1)));
  }
  if (!first.isBinary()) return std::nullopt;
  if (node.is(Op::Not)) return negationOf(first);
  if (node.is(Op::Cast) || node.is(Op::CastLike)) {
    const DType to = node.output()->dtype();
    if (isNumber(to) || to == DType::Bool) return first;
  }
  if (node.is(Op::Where)) {
    const std::optional<double> yes = scalarOf(node.input(1));
    const std::optional<double> no = scalarOf(node.input(2));
    if (yes == 1 && no == 0) return first;
    if (yes == 0 && no == 1) return negationOf(first);
  }
  return std::nullopt;
}

Flag::Kind Flags::kindOfResult(const Node& node) const {
  using enum Op;
  if (node.output() == nullptr || !isNumber(node.output()->dtype())) return Flag::Kind::Data;
  if (decidingTruthOf(node)) return Flag::Kind::Binary;
  if (node.is(Gather) || node.is(Slice) || node.is(Split) || node.is(Cast)) {
    // A lookup in a table of weights is no setting.
    const Flag source = of(node.input(0));
    return source.isFixed() ? Flag::Kind::Data : source.kind;
  }
  return node.is(Sub) && scalarOf(node.input(0)) == 1 ? of(node.input(1)).kind : Flag::Kind::Data;
}

}  // namespace onnxopt::early_exit
