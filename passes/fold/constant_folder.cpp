#include "passes/fold/constant_folder.h"

#include <absl/container/flat_hash_set.h>
#include <absl/hash/hash.h>

#include <algorithm>

#include "ir/ops/operands.h"
#include "ir/structure.h"
#include "passes/consumers/quantized_groups.h"
#include "passes/framework/rewriter.h"

namespace onnxopt::fold {
namespace {

using Nodes = absl::InlinedVector<Node*, 1>;

// Bounds on what one fold looks at, which keep the pass linear.
constexpr size_t kMostDeferredNodes = 256;
constexpr size_t kMostDeferredOperands = 4096;
constexpr size_t kMostBodyNodes = 1024;
/// Results of deferred nodes are kept for their other readers, up to this size in all.
constexpr uint64_t kCacheBytes = 32U << 20U;

constexpr std::string_view kTooLarge = "folding them would exceed --fold-limit";
constexpr std::string_view kFailed = "they could not be evaluated";

bool isContribNode(const Node& node) { return isContrib(node.op()); }

bool bodiesMayBeFolded(const Node& node) {
  const auto isSmall = [](const Graph* body) { return body->nodeCount() <= kMostBodyNodes; };
  return std::ranges::all_of(node.subgraphs(), isSmall) && !holdsNode(node, marksQuantization) &&
         !holdsNode(node, isContribNode);
}

/// Changes when a rule edits the subgraphs of `node`.
size_t hashOfBodies(const Node& node) {
  size_t hash = 0;
  for (const Graph* body : node.subgraphs()) {
    forEachNode(*body, [&](const Node& inner) {
      for (const Use& use : inner.operands()) hash = absl::HashOf(hash, inner.id(), use.value());
    });
  }
  return hash;
}

/// Calls `accept` on the operands and captures of `node` until it returns false.
template <typename Accept>
bool allSources(const Node& node, Accept accept) {
  for (const Use& operand : node.operands()) {
    if (operand.value() != nullptr && !accept(operand.value())) return false;
  }
  return !node.hasSubgraphs() || std::ranges::all_of(capturesOf(node), accept);
}

bool isRead(const Value* value) { return value != nullptr && !value->isUnused(); }

/// Whether two nodes with one output each are known to compute the same.
bool areTwins(const Node& a, const Node& b) {
  const auto same = [](const Use& left, const Use& right) {
    const Value* x = left.value();
    const Value* y = right.value();
    return x == y || (x != nullptr && y != nullptr && x->constant() != nullptr &&
                      y->constant() != nullptr && sameContents(*x->constant(), *y->constant()));
  };
  return &a.opName() == &b.opName() && a.outputCount() == 1 && b.outputCount() == 1 &&
         sameAttributes(a.attributes(), b.attributes()) &&
         std::ranges::equal(a.operands(), b.operands(), same);
}

std::optional<uint64_t> inferredBytes(const Value* value) {
  const auto dims = staticShapeOf(value);
  if (!dims || bitWidth(value->dtype()) == 0) return std::nullopt;
  return byteSizeOf(value->dtype(), *dims).value_or(UINT64_MAX);
}

}  // namespace

/// Some nodes to fold, with the deferred nodes that they depend on.
struct ConstantFolder::Cone {
  /// Producers first.
  Nodes nodes;
  /// Nodes to fold that compute the same as one of `nodes`, each with that one.
  std::vector<std::pair<Node*, const Node*>> twins;
  absl::flat_hash_set<const Node*> deferred;
  size_t deferredOperands = 0;
  uint64_t largestConstant = 0;
  uint64_t largestRelaidOperand = 0;
  bool lacksData = false;
  /// The nodes that folding leaves unread.
  absl::InlinedVector<const Node*, 1> removed;

  Nodes withoutTwins(std::span<Node* const> roots) {
    Nodes distinct;
    for (Node* root : roots) {
      const auto twin = std::ranges::find_if(
          distinct, [&](const Node* other) { return areTwins(*root, *other); });
      if (twin == distinct.end()) {
        distinct.push_back(root);
      } else {
        twins.emplace_back(root, *twin);
      }
    }
    return distinct;
  }

  void findRemoved() {
    for (const auto& [twin, original] : twins) removed.push_back(twin);
    absl::flat_hash_map<const Value*, size_t> lostReaders;
    for (size_t i = nodes.size(); i-- > 0;) {
      const Node* node = nodes[i];
      const bool survives =
          deferred.contains(node) && std::ranges::any_of(node->outputs(), [&](const Value* out) {
            return isRead(out) && lostReaders[out] < out->useCount();
          });
      if (survives) continue;
      removed.push_back(node);
      if (deferred.empty()) continue;
      for (const Use& operand : node->operands()) ++lostReaders[operand.value()];
    }
  }
};

bool ConstantFolder::fold(Node& node, Rewriter& rewriter) {
  // An Identity that forward-constant leaves gives a graph output its name.
  if (node.is(Op::Identity) && node.input(0)->isConstant()) return false;
  Node* const root = &node;
  return foldTogether({&root, 1}, rewriter);
}

bool ConstantFolder::foldTogether(std::span<Node* const> nodes, Rewriter& rewriter) {
  if (!std::ranges::all_of(nodes, [&](const Node* node) { return isCandidate(*node); })) {
    return false;
  }
  for (const Node* node : nodes) {
    if (!node->hasSubgraphs()) continue;
    // What could not be evaluated may have been simplified away since.
    Record& record = records_[node];
    const size_t hash = hashOfBodies(*node);
    if (std::exchange(record.bodyHash, hash) != hash) record.failed = false;
  }
  Cone cone;
  const Nodes roots = cone.withoutTwins(nodes);
  if (!std::ranges::all_of(roots, [&](Node* root) { return addToCone(*root, cone); })) return false;
  if (cone.lacksData) {
    for (const Node* node : nodes) rewriter.noteSkipped(*node, kSkippedForMissingData);
    return false;
  }
  const bool readsWeight = cone.largestConstant > rewriter.foldLimit();
  const bool inScope = scope_ == Scope::Weights
                           ? readsWeight
                           : !readsWeight || cone.largestRelaidOperand <= rewriter.foldLimit();
  cone.findRemoved();
  // Sizes are checked first as inferred, so that nothing huge is computed only to be dropped.
  const bool stored = inScope && fits(roots, cone, rewriter) && evaluate(roots, cone, rewriter) &&
                      fits(roots, cone, rewriter) && store(roots, cone, rewriter);
  if (!stored) defer(roots);
  if (interpreter_) interpreter_->shrinkTo(kCacheBytes);
  return stored;
}

bool ConstantFolder::fits(std::span<Node* const> roots, const Cone& cone,
                          Rewriter& rewriter) const {
  const auto bytes = resultBytes(roots);
  if (!bytes) return false;
  if (rewriter.affords(*bytes, cone.removed)) return true;
  const uint64_t needed = *bytes - Rewriter::bytesReleasedBy(cone.removed);
  for (const Node* root : roots) rewriter.noteSkipped(*root, kTooLarge, needed);
  return false;
}

bool ConstantFolder::isAvailable(const Value* value) const {
  if (value->constant() != nullptr) return true;
  const auto record = records_.find(value->producer());
  return record != records_.end() && record->second.deferred && !record->second.failed;
}

bool ConstantFolder::isCandidate(const Node& node) const {
  for (const Use& operand : node.operands()) {
    if (operand.value() != nullptr && !isAvailable(operand.value())) return false;
  }
  if (node.is(Op::Return) || node.is(Op::Constant) || node.isUnused()) return false;
  if (node.hasSubgraphs() && !bodiesMayBeFolded(node)) return false;
  return isDeterministic(node) && !isContribNode(node) && !marksQuantization(node);
}

// The recursion is no deeper than kMostDeferredNodes.
bool ConstantFolder::addToCone(Node& node, Cone& cone) const {
  const auto record = records_.find(&node);
  if (record != records_.end() && record->second.failed) return false;
  const bool complete = allSources(node, [&](const Value* source) {
    if (isRelayout(node.op())) {
      cone.largestRelaidOperand =
          std::max(cone.largestRelaidOperand, inferredBytes(source).value_or(0));
    }
    if (const TensorPtr& tensor = source->constant()) {
      cone.lacksData = cone.lacksData || tensor->isMissing();
      cone.largestConstant = std::max(cone.largestConstant, tensor->byteSize());
      return true;
    }
    if (!isAvailable(source)) return false;
    Node& producer = *source->producer();
    if (!cone.deferred.insert(&producer).second) return true;
    cone.deferredOperands += producer.inputCount();
    return cone.deferred.size() <= kMostDeferredNodes &&
           cone.deferredOperands <= kMostDeferredOperands && addToCone(producer, cone);
  });
  cone.nodes.push_back(&node);
  return complete;
}

/// At least what the results take, as far as is known. Absent if one is not a tensor.
std::optional<uint64_t> ConstantFolder::resultBytes(std::span<Node* const> roots) const {
  constexpr uint64_t kHuge = uint64_t{1} << 62U;
  uint64_t total = 0;
  for (const Node* root : roots) {
    const auto record = records_.find(root);
    for (const Value* output : root->outputs()) {
      if (!isRead(output)) continue;
      if (output->type.composite != nullptr) return std::nullopt;
      uint64_t bytes = 0;
      if (const TensorPtr result = interpreter_ ? interpreter_->tensorOf(output) : nullptr) {
        bytes = result->byteSize();
      } else if (record != records_.end() &&
                 output->index() < record->second.measuredBytes.size()) {
        bytes = record->second.measuredBytes[output->index()];
      } else {
        bytes = inferredBytes(output).value_or(0);
      }
      total = std::min(total + std::min(bytes, kHuge), kHuge);
    }
  }
  return total;
}

bool ConstantFolder::evaluate(std::span<Node* const> roots, const Cone& cone, Rewriter& rewriter) {
  if (!interpreter_) interpreter_.emplace(rewriter.evaluator());
  const Node* failure = interpreter_->run(cone.nodes);
  if (failure == nullptr) return true;
  records_[failure].failed = true;
  rewriter.noteSkipped(*failure, kFailed);
  // What depends on the failure has failed too, but one of several roots may not depend on it.
  if (roots.size() == 1) records_[roots[0]].failed = true;
  return false;
}

bool ConstantFolder::store(std::span<Node* const> roots, const Cone& cone, Rewriter& rewriter) {
  absl::InlinedVector<std::pair<Value*, TensorPtr>, 1> results;
  uint64_t bytes = 0;
  for (const Node* root : roots) {
    for (Value* output : root->outputs()) {
      if (!isRead(output)) continue;
      const TensorPtr& result = results.emplace_back(output, interpreter_->tensorOf(output)).second;
      if (result == nullptr || result->isMissing()) return false;
      bytes += result->byteSize();
    }
  }
  if (scope_ == Scope::Weights) {
    rewriter.count("bytes_packed", static_cast<double>(bytes));
    rewriter.count("bytes_released", static_cast<double>(Rewriter::bytesReleasedBy(cone.removed)));
  }
  for (const Node* node : cone.removed) {
    records_.erase(node);
    for (const Value* output : node->outputs()) interpreter_->forget(output);
  }
  for (auto& [output, result] : results) {
    Value* constant = replaceByConstant(output, std::move(result), rewriter);
    for (const auto& [twin, original] : cone.twins) {
      if (original == output->producer()) rewriter.replace(twin->output(), constant);
    }
  }
  return true;
}

void ConstantFolder::defer(std::span<Node* const> roots) {
  for (Node* root : roots) {
    Record& record = records_[root];
    if (interpreter_ && interpreter_->tensorOf(root->output()) != nullptr) {
      record.measuredBytes.clear();
      for (const Value* output : root->outputs()) {
        record.measuredBytes.push_back(Datum{interpreter_->tensorOf(output)}.byteSize());
      }
    }
    record.deferred = true;
  }
}

Value* replaceByConstant(Value* value, TensorPtr tensor, Rewriter& rewriter) {
  Value* constant = rewriter.constant(std::move(tensor));
  rewriter.replace(value, constant);
  return constant;
}

}  // namespace onnxopt::fold
