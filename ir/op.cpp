#include "ir/op.h"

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

struct Description {
  std::string_view name;
  int firstOpset;
  size_t minInputs;
  unsigned traits;
};

constexpr std::array<Description, kOpCount> kDescriptions{{
#define ONNXOPT_OP(name, firstOpset, minInputs, traits) {#name, firstOpset, minInputs, traits},
#include "ir/ops.def"
#undef ONNXOPT_OP
    {"Return", 0, 0, kPlain},
    {"Opaque", 0, 0, kPlain},
}};

constexpr const Description* kStandardEnd = kDescriptions.data() + static_cast<size_t>(Op::Return);
static_assert(std::ranges::is_sorted(kDescriptions.data(), kStandardEnd, {}, &Description::name));

const Description& describe(Op op) { return kDescriptions[static_cast<size_t>(op)]; }

bool hasTrait(Op op, unsigned trait) { return (describe(op).traits & trait) != 0; }

}  // namespace

Op findOp(std::string_view type) {
  const Description* found =
      std::ranges::lower_bound(kDescriptions.data(), kStandardEnd, type, {}, &Description::name);
  if (found == kStandardEnd || found->name != type) return Op::Opaque;
  return static_cast<Op>(found - kDescriptions.data());
}

std::string_view nameOf(Op op) { return describe(op).name; }
int firstOpset(Op op) { return describe(op).firstOpset; }
size_t minInputs(Op op) { return describe(op).minInputs; }
bool isUnaryElementwise(Op op) { return hasTrait(op, kUnary); }
bool isBroadcasting(Op op) { return hasTrait(op, kBroadcasts); }
bool isCommutative(Op op) { return hasTrait(op, kCommutes); }
bool isReduction(Op op) { return hasTrait(op, kReduces); }
bool isRandom(Op op) { return hasTrait(op, kRandom); }

}  // namespace onnxopt
