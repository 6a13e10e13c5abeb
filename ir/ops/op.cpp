#include "ir/ops/op.h"

#include <algorithm>
#include <array>

namespace onnxopt {
namespace {

constexpr unsigned kPlain = 0;
constexpr unsigned kUnary = 1;
constexpr unsigned kBroadcasts = 2;
constexpr unsigned kCommutes = 4;
constexpr unsigned kReduces = 8;
constexpr unsigned kRandom = 16;

struct OpRow {
  std::string_view name;
  int firstOpset;
  size_t minInputs;
  unsigned traits;
};

constexpr std::array<OpRow, kOpCount> kOpRows{{
#define ONNXOPT_OP(name, firstOpset, minInputs, traits) {#name, firstOpset, minInputs, traits},
#include "ir/ops/ops.def"
#undef ONNXOPT_OP
    {"Return", 0, 0, kPlain},
    {"Opaque", 0, 0, kPlain},
}};

constexpr const OpRow* kStandardEnd = kOpRows.data() + static_cast<size_t>(Op::Return);
static_assert(std::ranges::is_sorted(kOpRows.data(), kStandardEnd, {}, &OpRow::name));

const OpRow& rowOf(Op op) { return kOpRows[static_cast<size_t>(op)]; }

bool hasTrait(Op op, unsigned trait) { return (rowOf(op).traits & trait) != 0; }

}  // namespace

Op findOp(std::string_view type) {
  const OpRow* found =
      std::ranges::lower_bound(kOpRows.data(), kStandardEnd, type, {}, &OpRow::name);
  if (found == kStandardEnd || found->name != type) return Op::Opaque;
  return static_cast<Op>(found - kOpRows.data());
}

std::string_view nameOf(Op op) { return rowOf(op).name; }
int firstOpset(Op op) { return rowOf(op).firstOpset; }
size_t minInputs(Op op) { return rowOf(op).minInputs; }
bool isUnaryElementwise(Op op) { return hasTrait(op, kUnary); }
bool isBroadcasting(Op op) { return hasTrait(op, kBroadcasts); }
bool isCommutative(Op op) { return hasTrait(op, kCommutes); }
bool isReduction(Op op) { return hasTrait(op, kReduces); }
bool isRandom(Op op) { return hasTrait(op, kRandom); }

}  // namespace onnxopt
