#include "passes/framework/rewriter.h"

#include <absl/container/flat_hash_map.h>

#include <stdexcept>

#include <fmt/format.h>
#include "ir/structure.h"
#include "passes/framework/options.h"
#include "passes/framework/pass.h"
#include "passes/framework/worklist.h"

namespace onnxopt {

Rewriter::Rewriter(PassContext& context, Worklist& worklist)
    : Builder(context.model.graph()), context_(context), worklist_(worklist) {}

bool Rewriter::attempt(const Rule& rule, Node& root) {
  setInsertionPoint(root.graph(), &root);
  uneditedRoot_ = root.op();
  try {
    return rule.apply(root, *this);
  } catch (const Declined&) {
    // Unlike eraseOrphans this queues nothing, or the rule would be tried again without end.
    for (auto orphan = orphans_.rbegin(); orphan != orphans_.rend(); ++orphan) {
      Node* producer = (*orphan)->producer();
      if (producer != nullptr && producer != &root && isDead(*producer)) {
        producer->graph().eraseNode(*producer);
      } else if ((*orphan)->isConstant() && (*orphan)->isUnused()) {
        model().eraseConstant(**orphan);
      }
    }
    orphans_.clear();
    return false;
  }
}

void Rewriter::created(Node& node) {
  worklist_.pushNew(node);
  for (Value* output : node.outputs()) released(output);
  // A rule may move or merge the avoided operator that it starts from, which is how some go away.
  const bool isAvoided = isStandard(node.op()) && !has(node.op());
  if (isAvoided && uneditedRoot_ && node.op() != *uneditedRoot_) throw Declined();
}

void Rewriter::created(Value& constant) { released(&constant); }

void Rewriter::replace(Value* old, Value* replacement) {
  if (old == replacement) return;
  uneditedRoot_.reset();
  if (replacement->name.empty()) replacement->name = old->name;
  worklist_.pushReadersStale(*old);
  old->replaceAllUsesWith(replacement);
  released(old);
}

void Rewriter::replaceNode(Node& node, const Values& replacements) {
  for (size_t i = 0; i < node.outputCount(); ++i) {
    Value* output = node.output(i);
    if (output == nullptr) continue;
    if (i < replacements.size() && replacements[i] != nullptr) {
      replace(output, replacements[i]);
    } else if (output->isUnused()) {
      released(output);
    } else {
      throw std::logic_error("an output of " + describe(node) + " is read and has no replacement");
    }
  }
}

void Rewriter::setInput(Node& node, size_t index, Value* value) {
  released(node.input(index));
  node.setInput(index, value);
  changed(node);
}

void Rewriter::setInputs(Node& node, const Values& values) {
  for (const Use& use : node.operands()) released(use.value());
  node.setInputs(values);
  changed(node);
}

void Rewriter::setAttribute(Node& node, std::string_view name, AttributeValue value) {
  node.setAttribute(name, std::move(value));
  changed(node);
}

void Rewriter::removeAttribute(Node& node, std::string_view name) {
  node.removeAttribute(name);
  changed(node);
}

void Rewriter::changed(Node& node) {
  uneditedRoot_.reset();
  worklist_.pushStale(node);
}

void Rewriter::released(Value* value) {
  if (value != nullptr) orphans_.push_back(value);
}

void Rewriter::erase(Node& node) {
  for (const Use& use : node.operands()) released(use.value());
  if (node.hasSubgraphs()) {
    for (Value* capture : capturesOf(node)) released(capture);
  }
  node.graph().eraseNode(node);
}

void Rewriter::eraseOrphans() {
  while (!orphans_.empty()) {
    Value* value = orphans_.back();
    orphans_.pop_back();
    Node* producer = value->producer();
    if (value->isUnused() && value->isConstant()) {
      model().eraseConstant(*value);
    } else if (value->isUnused() && producer != nullptr && isDead(*producer)) {
      erase(*producer);
    } else if (value->useCount() <= 1) {
      // Many rules wait for a value to have one reader, or an output to have none.
      if (producer != nullptr) worklist_.push(*producer);
      if (Node* reader = value->soleUser()) worklist_.push(*reader);
    }
  }
}

uint64_t Rewriter::bytesReleasedBy(std::span<const Node* const> removed) {
  absl::flat_hash_map<const Value*, size_t> reads;
  uint64_t bytes = 0;
  for (const Node* node : removed) {
    if (node == nullptr) continue;
    for (const Use& use : node->operands()) {
      const Value* value = use.value();
      if (value == nullptr || value->constant() == nullptr) continue;
      if (value->hasOneUse() || ++reads[value] == value->useCount())
        bytes += value->constant()->byteSize();
    }
  }
  return bytes;
}

bool Rewriter::affords(uint64_t newBytes, std::span<const Node* const> removed) const {
  return newBytes <= foldLimit() || newBytes - foldLimit() <= bytesReleasedBy(removed);
}

bool Rewriter::mayRelayout(uint64_t bytes) const {
  return context_.mayRelayoutWeights || bytes <= foldLimit();
}

uint64_t Rewriter::foldLimit() const { return context_.options.foldLimit; }

void Rewriter::noteSkipped(const Node& node, std::string_view reason, uint64_t foldLimitNeeded) {
  skipped_[node.id()] = {&node, reason, foldLimitNeeded};
}

void Rewriter::reportSkipped() const {
  // Each run of the driver sees every node, with all the rules of the runs before it.
  if (context_.someRulesHaveEnded) return;
  std::map<std::string_view, std::pair<size_t, uint64_t>> byReason;
  for (const auto& [id, entry] : skipped_) {
    if (entry.node->isErased()) continue;
    auto& [count, limit] = byReason[entry.reason];
    ++count;
    limit = std::max(limit, entry.foldLimitNeeded);
  }
  context_.report.skipped.clear();
  for (const auto& [reason, summary] : byReason) {
    const auto [count, limit] = summary;
    const std::string advice =
        limit > 0 ? fmt::format(" ({}KiB would do)", (limit + 1023) / 1024) : "";
    context_.report.skipped[std::string(reason) + advice] = count;
  }
}

void Rewriter::count(std::string_view figure, double amount) {
  context_.report.figures[std::string(figure)] += amount;
}

const PassOptions& Rewriter::options() const { return context_.options; }

Evaluator& Rewriter::evaluator() const { return context_.evaluator; }

}  // namespace onnxopt
