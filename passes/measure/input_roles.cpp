#include "passes/measure/input_roles.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <initializer_list>

#include "ir/node.h"
#include "ir/ops/operands.h"
#include "ir/structure.h"

namespace onnxopt {
namespace {

constexpr size_t kMostUses = 256;

/// The dimensions of a stored weight, which may stand behind a conversion.
std::optional<Ints> weightDims(const Value* value) {
  for (int depth = 0; value != nullptr && depth < 4; ++depth) {
    if (value->constant() != nullptr) return value->constant()->dims();
    if (value->defaultValue() != nullptr) return value->defaultValue()->dims();
    const Node* producer = value->producer();
    if (producer == nullptr) break;
    if (producer->is(Op::Constant)) {
      const TensorPtr tensor = tensorOfConstantNode(*producer);
      return tensor != nullptr ? std::optional(tensor->dims()) : std::nullopt;
    }
    if (!producer->is(Op::DequantizeLinear) && !isUnaryElementwise(producer->op())) break;
    value = producer->input(0);
  }
  return std::nullopt;
}

/// Whether elements of the operand reach the user's outputs as they are.
bool passesElementsOn(const Use& use) {
  switch (use.user().op()) {
    case Op::Concat:
      return true;
    case Op::Where:
      return use.index() > 0;
    case Op::Cast:
    case Op::Expand:
    case Op::Flatten:
    case Op::Gather:
    case Op::Identity:
    case Op::Reshape:
    case Op::Slice:
    case Op::Split:
    case Op::Squeeze:
    case Op::Tile:
    case Op::Transpose:
    case Op::Unsqueeze:
      return use.index() == 0;
    default:
      return false;
  }
}

/// Calls `visit` on the uses of `input`, and of the outputs of each user for which it returns true.
template <typename Visit>
void followUses(const Value& input, Visit visit) {
  std::vector<const Value*> values = {&input};
  size_t seen = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    for (const Use& use : values[i]->uses()) {
      if (++seen > kMostUses) return;
      if (!visit(use)) continue;
      std::ranges::copy_if(use.user().outputs(), std::back_inserter(values),
                           [](const Value* output) { return output != nullptr; });
    }
  }
}

std::optional<int64_t> rowsIndexedBy(const Value& input) {
  std::optional<int64_t> fewest;
  followUses(input, [&](const Use& use) {
    const Node& user = use.user();
    const auto dims =
        user.is(Op::Gather) && use.index() == 1 ? weightDims(user.input(0)) : std::nullopt;
    if (const auto axis = dims ? normalizeAxis(givenAxis(user), dims->size()) : std::nullopt) {
      fewest = std::min(fewest.value_or(INT64_MAX), (*dims)[*axis]);
    }
    return passesElementsOn(use);
  });
  return fewest;
}

std::map<int64_t, int64_t> sizesRequiredOf(const Value& input) {
  std::map<int64_t, int64_t> sizes;
  followUses(input, [&](const Use& use) {
    const Node& user = use.user();
    if (use.index() != 0) return false;
    if (const auto dims = weightDims(user.input(1)); dims && dims->size() >= 2) {
      int64_t channels = 0;
      if (user.is(Op::Conv) &&
          !__builtin_mul_overflow((*dims)[1], user.intAttribute("group", 1), &channels)) {
        sizes[1] = channels;
      }
      if (user.is(Op::MatMul)) sizes[-1] = (*dims)[dims->size() - 2];
      if (user.is(Op::Gemm) && user.intAttribute("transA", 0) == 0) {
        sizes[1] = (*dims)[user.intAttribute("transB", 0) != 0 ? 1 : 0];
      }
    }
    return isUnaryElementwise(user.op()) || user.is(Op::QuantizeLinear) ||
           user.is(Op::DequantizeLinear);
  });
  return sizes;
}

std::optional<int64_t> constantTestedFor(const Value& input) {
  std::optional<int64_t> found;
  if (!isInteger(input.dtype())) return found;
  followUses(input, [&](const Use& use) {
    const Node& user = use.user();
    if (!user.is(Op::Equal) || use.index() > 1) return passesElementsOn(use);
    const Value& other = *user.input(1 - use.index());
    const Node* literal = other.producerIf(Op::Constant);
    const TensorPtr tensor = literal != nullptr ? tensorOfConstantNode(*literal) : other.constant();
    const auto value = tensor != nullptr ? tensor->uniformValue() : std::nullopt;
    if (value && std::abs(*value) <= INT32_MAX) found = static_cast<int64_t>(*value);
    return false;
  });
  return found;
}

bool mentionsAny(std::string_view name, std::initializer_list<std::string_view> words) {
  return std::ranges::any_of(words, [&](std::string_view word) { return mentions(name, word); });
}

/// A few floats that stretch or sharpen something, and make no sense near or below zero.
bool isFactor(const Value& input) {
  constexpr int64_t kMostFactors = 4;
  return isFloat(input.dtype()) && input.shape() != nullptr &&
         product(*input.shape()).constant().value_or(INT64_MAX) <= kMostFactors &&
         mentionsAny(input.name, {"speed", "scale", "temperature"});
}

InputRole::Kind kindOf(const Value& input) {
  if (isFactor(input)) return InputRole::Kind::Factor;
  if (input.rank() == 0) return InputRole::Kind::Plain;
  if (mentions(input.name, "mask")) return InputRole::Kind::Mask;
  if (!isInteger(input.dtype())) return InputRole::Kind::Plain;
  if (mentions(input.name, "position")) return InputRole::Kind::Positions;
  if (mentions(input.name, "length") || mentions(input.name, "_len")) {
    return InputRole::Kind::Lengths;
  }
  return InputRole::Kind::Plain;
}

}  // namespace

InputRole roleOf(const Value& input) {
  return {kindOf(input), rowsIndexedBy(input), sizesRequiredOf(input), constantTestedFor(input),
          mentionsAny(input.name, {"embed", "style", "speaker"})};
}

bool mentions(std::string_view name, std::string_view word) {
  const auto lower = [](unsigned char letter) { return static_cast<char>(std::tolower(letter)); };
  return !std::ranges::search(name, word, {}, lower).empty();
}

bool isCacheName(std::string_view name) { return mentionsAny(name, {"past", "cache"}); }

}  // namespace onnxopt
