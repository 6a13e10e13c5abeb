#include "ir/ops/op.h"

#include <algorithm>
#include <array>
#include <utility>

namespace onnxopt {
namespace {

constexpr uint32_t kUnary = 1U << 0U;
constexpr uint32_t kBroadcasts = 1U << 1U;
constexpr uint32_t kCommutes = 1U << 2U;
constexpr uint32_t kGivesBool = 1U << 3U;
constexpr uint32_t kReduces = 1U << 4U;
constexpr uint32_t kRandom = 1U << 5U;
constexpr uint32_t kKeepsType = 1U << 6U;
constexpr uint32_t kAligned = 1U << 7U;
constexpr uint32_t kReshapes = 1U << 8U;
constexpr uint32_t kRearranges = 1U << 9U;
constexpr uint32_t kSelects = 1U << 10U;
constexpr uint32_t kRelayouts = 1U << 11U;
constexpr uint32_t kProduct = 1U << 12U;
constexpr uint32_t kLayer = 1U << 13U;

struct OpRow {
  std::string_view domain;
  std::string_view name;
  int firstOpset;
  size_t minInputs;
  OpFacts facts;

  constexpr auto key() const { return std::pair(domain, name); }
};

constexpr std::array<OpRow, kOpCount> kOpRows = [] {
  using enum Flow;
  return std::array<OpRow, kOpCount>{{
#define ONNXOPT_OP(name, ...) {"", #name, __VA_ARGS__},
#define ONNXOPT_CONTRIB_OP(name, ...) {kContribDomain, #name, 1, __VA_ARGS__},
#include "ir/ops/ops.def"
      {"", "Return", 0, 0, {}},
      {"", "Opaque", 0, 0, {}},
  }};
}();

constexpr const OpRow* kRowsEnd = kOpRows.data() + static_cast<size_t>(Op::Return);
static_assert(std::ranges::is_sorted(kOpRows.data(), kRowsEnd, {}, &OpRow::key));

const OpRow& rowOf(Op op) { return kOpRows[static_cast<size_t>(op)]; }
bool hasTrait(Op op, uint32_t anyOf) { return (rowOf(op).facts.traits & anyOf) != 0; }

}  // namespace

Op findOp(std::string_view type, std::string_view domain) {
  const auto key = std::pair(domain, type);
  const OpRow* found = std::ranges::lower_bound(kOpRows.data(), kRowsEnd, key, {}, &OpRow::key);
  if (found == kRowsEnd || found->key() != key) return Op::Opaque;
  return static_cast<Op>(found - kOpRows.data());
}

Flow flowOf(Op op) {
  if (isElementwise(op)) return Flow::Elementwise;
  if (isReduction(op)) return Flow::Reduction;
  return isReshaping(op) ? Flow::Reshape : rowOf(op).facts.flow;
}

int64_t defaultAxis(Op op, int64_t opset) {
  return flowOf(op) == Flow::Softmax && opset < 13 ? 1 : rowOf(op).facts.axis;
}

std::string_view nameOf(Op op) { return rowOf(op).name; }
std::string_view domainOf(Op op) { return rowOf(op).domain; }
int firstOpset(Op op) { return rowOf(op).firstOpset; }
size_t minInputs(Op op) { return rowOf(op).minInputs; }
size_t weightIndex(Op op) { return rowOf(op).facts.weight; }
bool isStandard(Op op) { return op < Op::Return && domainOf(op).empty(); }
bool isContrib(Op op) { return !domainOf(op).empty(); }
bool isUnaryElementwise(Op op) { return hasTrait(op, kUnary); }
bool isBroadcasting(Op op) { return hasTrait(op, kBroadcasts); }
bool isElementwise(Op op) { return hasTrait(op, kUnary | kBroadcasts); }
bool isCommutative(Op op) { return hasTrait(op, kCommutes); }
bool givesBool(Op op) { return hasTrait(op, kGivesBool); }
bool isReduction(Op op) { return hasTrait(op, kReduces); }
bool isRandom(Op op) { return hasTrait(op, kRandom); }
bool keepsType(Op op) { return hasTrait(op, kKeepsType); }
bool isAligned(Op op) { return hasTrait(op, kAligned); }
bool isReshaping(Op op) { return hasTrait(op, kReshapes); }
bool onlyRearranges(Op op) { return hasTrait(op, kReshapes | kRearranges); }
bool onlyCopies(Op op) { return hasTrait(op, kReshapes | kRearranges | kSelects); }
bool isRelayout(Op op) { return hasTrait(op, kRelayouts); }
bool isProduct(Op op) { return hasTrait(op, kProduct); }
bool isLayer(Op op) { return hasTrait(op, kProduct | kLayer); }

}  // namespace onnxopt
