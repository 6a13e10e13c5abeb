#include "passes/framework/match.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <tuple>

#include "ir/builder/builder.h"
#include "ir/graph.h"
#include "ir/ops/operands.h"

namespace onnxopt {
namespace {

constexpr int kMostProductDepth = 3;
/// Enough to get from attention's queries to the next quantizer.
constexpr size_t kStepHorizon = 24;

void collectFactors(const Node& node, int depth, Product& product);

void collectFactor(Value* value, int depth, Product& product) {
  const Node* producer = depth < kMostProductDepth ? soleProducer(value) : nullptr;
  if (producer != nullptr && (producer->is(Op::Mul) || scalarOperationOf(producer, Op::Div))) {
    collectFactors(*producer, depth + 1, product);
  } else {
    product.factors.push_back(value);
  }
}

void collectFactors(const Node& node, int depth, Product& product) {
  if (const auto scaled = scalarOperationOf(&node, Op::Mul)) {
    product.coefficient *= scaled->number;
    collectFactor(scaled->x, depth, product);
  } else if (const auto divided = scalarOperationOf(&node, Op::Div)) {
    product.coefficient /= divided->number;
    collectFactor(divided->x, depth, product);
  } else if (node.is(Op::Mul)) {
    collectFactor(node.input(0), depth, product);
    collectFactor(node.input(1), depth, product);
  }
}

bool isStep(const Node& node) {
  switch (node.opName().op) {
    case Op::Ceil:
    case Op::DynamicQuantizeLinear:
    case Op::Equal:
    case Op::Floor:
    case Op::Greater:
    case Op::GreaterOrEqual:
    case Op::Less:
    case Op::LessOrEqual:
    case Op::Mod:
    case Op::QuantizeLinear:
    case Op::Range:
    case Op::Resize:
    case Op::Round:
    case Op::Sign:
      return true;
    case Op::Cast:
    case Op::CastLike:
      return !isFloat(node.output()->dtype());
    default:
      return false;
  }
}

/// The bits of precision, without the sign.
int digitsOf(DType dtype) {
  switch (dtype) {
    case DType::Bool:
      return 1;
    case DType::BFloat16:
      return 8;
    case DType::Float16:
      return 11;
    case DType::Float:
      return 24;
    case DType::Double:
      return 53;
    default:
      return bitWidth(dtype) - (isSignedInteger(dtype) ? 1 : 0);
  }
}

}  // namespace

Node* soleProducer(const Value* value) {
  return soleReader(value) != nullptr ? value->producer() : nullptr;
}

Node* soleProducer(const Value* value, Op op) {
  return soleReader(value) != nullptr ? value->producerIf(op) : nullptr;
}

Node* soleReader(const Value* value) {
  Node* reader = value != nullptr ? value->soleUser() : nullptr;
  return reader != nullptr && &reader->graph() == value->graph() ? reader : nullptr;
}

Node* soleReader(const Value* value, Op op) {
  Node* reader = soleReader(value);
  return reader != nullptr && reader->is(op) ? reader : nullptr;
}

bool mayBeReadBy(const Value* value, absl::FunctionRef<bool(const Node&)> test) {
  return value != nullptr && (value->useCount() > kMostSiblings ||
                              std::ranges::any_of(value->uses(), test, &Use::user));
}

bool isBarrier(const Node& node) { return node.is(Op::Concat) && node.inputCount() == 1; }

const Value* behindBarrier(const Value* value) {
  const Node* producer = value != nullptr ? value->producer() : nullptr;
  return producer != nullptr && isBarrier(*producer) ? producer->input(0) : value;
}

Value* otherOperand(const Node& binary, const Value* known) {
  return binary.input(binary.input(0) == known ? 1 : 0);
}

std::optional<ScalarOperation> scalarOperationOf(const Node* node, Op op) {
  if (node == nullptr || !node->is(op) || node->inputCount() != 2) return std::nullopt;
  const bool eitherSide = isCommutative(op) || op == Op::Min || op == Op::Max;
  for (size_t side = 0; side < (eitherSide ? 2U : 1U); ++side) {
    Value* x = node->input(side);
    const Value* constant = node->input(1 - side);
    const auto number = scalarOf(constant);
    if (x != nullptr && number && constant->constant()->rank() <= x->rank().value_or(0)) {
      return ScalarOperation{x, *number};
    }
  }
  return std::nullopt;
}

Value* squaredBy(const Node* node) {
  if (const auto power = scalarOperationOf(node, Op::Pow)) {
    return power->number == 2 ? power->x : nullptr;
  }
  const bool squares = node != nullptr && node->is(Op::Mul) && node->input(0) == node->input(1);
  return squares ? node->input(0) : nullptr;
}

Product productOf(const Node& root) {
  Product product;
  collectFactors(root, 0, product);
  return product;
}

std::optional<ConstantPadding> constantPaddingOf(const Node* pad) {
  if (pad == nullptr || pad->opName().op != Op::Pad ||
      pad->stringAttribute("mode", "constant") != "constant") {
    return std::nullopt;
  }
  const auto dims = padsOf(*pad);
  auto amounts = dims ? constantsOf(*dims) : std::nullopt;
  const auto fill = pad->input(2) != nullptr
                        ? scalarOf(pad->input(2))
                        : std::optional<double>(pad->floatAttribute("value", 0));
  const auto isPlain = [](int64_t amount) {
    return amount >= 0 && amount <= std::numeric_limits<int32_t>::max();
  };
  if (!amounts || amounts->empty() || !fill || !std::ranges::all_of(*amounts, isPlain))
    return std::nullopt;
  return ConstantPadding{pad->input(0), std::move(*amounts), *fill};
}

std::optional<RootOfMeanPower> rootOfMeanPowerOf(const Value* value) {
  const Node* root = value != nullptr ? value->producerIf(Op::Sqrt) : nullptr;
  const Node* sum = root != nullptr ? root->input(0)->producerIf(Op::Add) : nullptr;
  for (size_t side = 0; sum != nullptr && side < 2; ++side) {
    const Node* mean = sum->input(side)->producerIf(Op::ReduceMean);
    const Node* power = mean != nullptr ? mean->input(0)->producerIf(Op::Pow) : nullptr;
    if (power == nullptr) continue;
    return RootOfMeanPower{power->input(0), scalarOf(power->input(1)),
                           scalarOf(sum->input(1 - side))};
  }
  return std::nullopt;
}

bool isRoundingOf(double number, double exact, DType dtype) {
  const double tolerance = dtype == DType::Float16 ? 0x1p-10 : 0x1p-22;
  return std::abs(number - exact) <= tolerance * std::abs(exact);
}

bool isLossless(DType from, DType to) {
  if (!isNumeric(from) || !isNumeric(to)) return false;
  if (isFloat(from)) return from == to || (isFloat(to) && bitWidth(to) > bitWidth(from));
  const bool keepsSign = !isSignedInteger(from) || isSignedInteger(to) || isFloat(to);
  return keepsSign && digitsOf(from) <= digitsOf(to);
}

bool isPowerOfTwo(double number) {
  int exponent = 0;
  return std::abs(std::frexp(number, &exponent)) == 0.5;
}

bool feedsDiscontinuity(const Value* value) {
  absl::InlinedVector<const Value*, kStepHorizon> reached{value};
  size_t budget = 2 * kStepHorizon;
  for (size_t next = 0; next < reached.size(); ++next) {
    for (const Use& use : reached[next]->uses()) {
      const Node& reader = use.user();
      // Resize is smooth in its data, but rounds what it computes from its scales.
      if (isStep(reader) && (!reader.is(Op::Resize) || use.index() > 0)) return true;
      if (--budget == 0) return false;
      for (const Value* output : reader.outputs().first(std::min(reader.outputCount(), budget))) {
        if (output != nullptr && isFloat(output->dtype()) && reached.size() < kStepHorizon &&
            std::ranges::find(reached, output) == reached.end()) {
          reached.push_back(output);
        }
      }
    }
  }
  return false;
}

bool holdsOneElement(const Value* value) {
  return value->shape() != nullptr &&
         std::ranges::count(*value->shape(), Dim(1)) == std::ssize(*value->shape());
}

bool dependsOnOrder(const Node& node) {
  return (node.is(Op::ReduceMax) || node.is(Op::ReduceMin)) && !isInteger(node.input(0)->dtype());
}

bool hasSameKindOfType(const Value& a, const Value* b) {
  if (b == nullptr || b->isUnused()) return true;
  const auto& [x, y] = std::tie(a.type.composite, b->type.composite);
  return x == nullptr || y == nullptr ? x == y : *x == *y;
}

Value* returnedBy(const Graph& subgraph, size_t index) {
  const Node* identity = subgraph.output(index)->producerIf(Op::Identity);
  return identity != nullptr ? identity->input(0) : subgraph.output(index);
}

bool isAbsentOrAll(const Node& node, std::string_view attribute, int64_t expected) {
  const auto* values = node.attribute<Ints>(attribute);
  return values == nullptr || std::ranges::count(*values, expected) == std::ssize(*values);
}

std::optional<double> fillOf(const Value* value) {
  constexpr int kMostSteps = 8;
  for (int step = 0; step < kMostSteps && value != nullptr; ++step) {
    const Node* producer = value->producer();
    if (producer == nullptr) return uniformValueOf(value);
    if (producer->is(Op::ConstantOfShape)) {
      const auto* fill = producer->attribute<TensorPtr>("value");
      return fill != nullptr ? (*fill)->uniformValue() : 0.0;
    }
    value = onlyCopies(producer->op()) ? producer->input(0) : nullptr;
  }
  return std::nullopt;
}

bool isMissingConstant(const Value* value) {
  return value != nullptr && value->constant() != nullptr && value->constant()->isMissing();
}

bool readsMissingData(const Node& node) {
  return std::ranges::any_of(node.operands(), isMissingConstant, &Use::value);
}

Value* successorOf(const Value* old, TensorPtr tensor, Builder& builder) {
  Value* successor = builder.constant(std::move(tensor));
  if (old != nullptr && old->hasOneUse()) successor->name = old->name;
  return successor;
}

}  // namespace onnxopt
