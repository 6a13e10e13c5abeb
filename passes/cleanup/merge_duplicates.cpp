#include "passes/cleanup/merge_duplicates.h"

#include <absl/container/flat_hash_map.h>
#include <absl/hash/hash.h>

#include <algorithm>

#include "ir/ops/operands.h"
#include "ir/opset/schema_check.h"
#include "ir/structure.h"
#include "passes/consumers/consumer_faults.h"
#include "passes/framework/rewriter.h"

namespace onnxopt::cleanup {
namespace {

constexpr uint64_t kSampleBytes = 128;
constexpr uint64_t kPieceBytes = 1U << 20U;

size_t hashOfRange(const Tensor& tensor, uint64_t offset, uint64_t size) {
  const std::optional<Bytes> bytes = tensor.bytes(offset, size);
  return bytes ? absl::HashOf(bytes->view()) : 0;
}

bool isSampledWhole(const Tensor& tensor) {
  return tensor.isMissing() || tensor.strings() != nullptr || tensor.byteSize() <= 2 * kSampleBytes;
}

/// Reads only two short stretches of a large tensor.
size_t hashOfSample(const Tensor& tensor) {
  const size_t type = absl::HashOf(tensor.dtype(), tensor.dims());
  if (tensor.strings() != nullptr) return absl::HashOf(type, *tensor.strings());
  if (const ExternalReference* reference = tensor.reference();
      reference != nullptr && tensor.isMissing()) {
    return absl::HashOf(type, reference->location, reference->offset);
  }
  const uint64_t size = tensor.byteSize();
  if (isSampledWhole(tensor)) return absl::HashOf(type, hashOfRange(tensor, 0, size));
  return absl::HashOf(type, hashOfRange(tensor, 0, kSampleBytes),
                      hashOfRange(tensor, size / 2, kSampleBytes));
}

size_t hashOfWhole(const Tensor& tensor) {
  size_t hash = absl::HashOf(tensor.dtype(), tensor.dims());
  for (uint64_t offset = 0; offset < tensor.byteSize(); offset += kPieceBytes) {
    hash = absl::HashOf(
        hash, hashOfRange(tensor, offset, std::min(kPieceBytes, tensor.byteSize() - offset)));
  }
  return hash;
}

bool isOverwritten(const Use& use) {
  return use.index() >= 3 && risksFault("overwritten-statistics", use.user());
}

bool needsOwnConstant(const Use& use) {
  const Node& user = use.user();
  const bool isModelOutput = user.is(Op::Return) && user.graph().owner() == nullptr;
  return isModelOutput || user.isPinned() || isOverwritten(use) ||
         risksFault("outer-quantized-weight", user);
}

// Equal bytes under an equal type and shape are one constant. Each constant is looked up once, when
// its first reader is visited.
class ConstantMerger {
 public:
  bool operator()(Node& reader, Rewriter& rewriter) {
    bool merged = false;
    for (const Use& use : reader.operands()) {
      Value* value = use.value();
      if (!isAvailable(value) || value->constant() == nullptr) continue;
      if (seen_.size() <= value->id()) seen_.resize(2 * (size_t{value->id()} + 1));
      if (seen_[value->id()]) continue;
      seen_[value->id()] = true;
      if (std::ranges::any_of(value->uses(), needsOwnConstant)) continue;
      if (Value* twin = findTwin(*value)) {
        rewriter.replace(value, twin);
        merged = true;
      }
    }
    return merged;
  }

 private:
  /// Merging a constant that is only an output would add an Identity, to give it a name of its own.
  static bool isAvailable(const Value* value) {
    if (value == nullptr || !value->isConstant()) return false;
    if (!value->isGraphOutput() || !value->hasOneUse()) return true;
    const Use& use = *value->uses().begin();
    return !canBeOutput(*value, use.user().graph(), use.index());
  }

  /// An earlier constant that is equal to `value`. Failing that, remembers `value`.
  Value* findTwin(Value& value) {
    const Tensor& tensor = *value.constant();
    const auto equals = [&](const Value* other) {
      return isAvailable(other) && sameContents(*other->constant(), tensor);
    };
    Bucket& bucket = bySample_[hashOfSample(tensor)];
    if (equals(bucket.first)) return bucket.first;
    if (!isAvailable(bucket.first) && !bucket.isContested) {
      bucket.first = &value;
      return nullptr;
    }
    // Only tensors that differ under one sample are hashed whole.
    bucket.isContested = true;
    Value*& slot = byWhole_[hashOfWhole(tensor)];
    if (equals(slot)) return slot;
    slot = &value;
    return nullptr;
  }

  struct Bucket {
    Value* first = nullptr;
    bool isContested = false;
  };
  std::vector<bool> seen_;
  absl::flat_hash_map<size_t, Bucket> bySample_;
  absl::flat_hash_map<size_t, Value*> byWhole_;
};

bool commutes(const Node& node) { return isCommutative(node.op()) && node.inputCount() == 2; }

/// Without the absent ones at the end, which mean nothing.
std::span<const Use> givenOperandsOf(const Node& node) {
  std::span<const Use> operands = node.operands();
  while (!operands.empty() && operands.back().value() == nullptr)
    operands = operands.first(operands.size() - 1);
  return operands;
}

size_t hashOfComputation(const Node& node) {
  size_t operands = 0;
  for (const Use& use : givenOperandsOf(node)) {
    operands += absl::HashOf(use.value(), commutes(node) ? 0 : use.index());
  }
  return absl::HashOf(&node.opName(), node.outputCount(), operands, hashOf(node.attributes()));
}

bool computesAllOf(const Node& twin, const Node& node) {
  if (&twin.opName() != &node.opName() || twin.outputCount() != node.outputCount()) return false;
  const bool swapped = commutes(node) && commutes(twin) && twin.input(0) == node.input(1) &&
                       twin.input(1) == node.input(0);
  if (!swapped && !std::ranges::equal(givenOperandsOf(twin), givenOperandsOf(node), {}, &Use::value,
                                      &Use::value))
    return false;
  const auto covers = [](const Value* own, const Value* wanted) {
    return own != nullptr || wanted == nullptr;
  };
  return std::ranges::equal(twin.outputs(), node.outputs(), covers) &&
         sameAttributes(twin.attributes(), node.attributes());
}

// A deterministic operator gives the same outputs for the same inputs and attributes. The node that
// stays is in the same graph or an enclosing one, so it runs whenever the other would have.
class NodeMerger {
 public:
  bool operator()(Node& node, Rewriter& rewriter) {
    if (!isCandidate(node)) return false;
    const Value* rarest = leastReadOperandOf(node);
    const bool hasFewSiblings = rarest != nullptr && rarest->useCount() <= kMostScannedReaders;
    Node* twin = hasFewSiblings ? findAmongReaders(node, *rarest) : findInTable(node);
    if (twin == nullptr) return false;
    // Where either would do, the older stays, and with it its name.
    Node* dropped = &node;
    if (node.id() < twin->id() && standsInFor(node, *twin) && isCandidate(*twin))
      std::swap(dropped, twin);
    rewriter.replaceNode(*dropped, Values(twin->outputs().begin(), twin->outputs().end()));
    return true;
  }

 private:
  /// A twin reads the same values. Looking through a few readers is cheaper than hashing.
  static constexpr size_t kMostScannedReaders = 8;

  static const Value* leastReadOperandOf(const Node& node) {
    const Value* rarest = nullptr;
    for (const Use& use : node.operands()) {
      const Value* value = use.value();
      if (value != nullptr && (rarest == nullptr || value->useCount() < rarest->useCount()))
        rarest = value;
    }
    return rarest;
  }

  static bool standsInFor(const Node& twin, const Node& node) {
    return &twin != &node && !twin.isErased() && !twin.isPinned() && computesAllOf(twin, node) &&
           twin.graph().encloses(node.graph());
  }

  static Node* findAmongReaders(const Node& node, const Value& operand) {
    for (const Use& use : operand.uses()) {
      if (standsInFor(use.user(), node)) return &use.user();
    }
    return nullptr;
  }

  Node* findInTable(Node& node) {
    const size_t hash = hashOfComputation(node);
    for (const Graph* scope = &node.graph(); scope != nullptr; scope = scope->parent()) {
      // An entry may be out of date, as edits do not reach the table.
      const auto found = table_.find(absl::HashOf(hash, scope));
      if (found != table_.end() && standsInFor(*found->second, node)) return found->second;
    }
    table_[absl::HashOf(hash, &node.graph())] = &node;
    return nullptr;
  }

  static bool isCandidate(const Node& node) {
    // An Identity that is still there gives an output its own name.
    if (node.is(Op::Return) || node.is(Op::Identity) || node.hasSubgraphs() || node.isUnused())
      return false;
    const auto wouldLackIdentity = [&](const Value* output) {
      return output != nullptr && output->isGraphOutput() && !identityTakes(*output, node.model());
    };
    return isDeterministic(node) && std::ranges::none_of(node.outputs(), wouldLackIdentity);
  }

  absl::flat_hash_map<size_t, Node*> table_;
};

}  // namespace

void addMergingRules(RuleSet& rules) {
  /// Equal in type, shape and bytes. A large tensor is read whole only if 256 sampled bytes match
  /// another's.
  rules.add({.name = "merge-constants",
             .summary = "Keep one of equal constants",
             .roots = {},
             .apply = ConstantMerger(),
             .minOpset = 1});
  /// Deterministic nodes with equal operands and attributes, also from a subgraph outward.
  rules.add({.name = "merge-nodes",
             .summary = "Compute equal nodes once",
             .roots = {},
             .apply = NodeMerger()});
}

}  // namespace onnxopt::cleanup
