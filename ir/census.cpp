#include "ir/census.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <limits>
#include <tuple>
#include <vector>

namespace onnxopt {
namespace {

using Tally = absl::flat_hash_map<const OpName*, uint64_t>;

// Functions that each call the next twice double the count at every level, so it saturates.
void addTimes(uint64_t& sum, uint64_t count, uint64_t times) {
  if (__builtin_mul_overflow(count, times, &count) || __builtin_add_overflow(sum, count, &sum)) {
    sum = std::numeric_limits<uint64_t>::max();
  }
}

Tally tallyOf(const Graph& graph) {
  Tally tally;
  forEachNode(graph, [&](const Node& node) { ++tally[&node.opName()]; });
  return tally;
}

/// Replaces calls by their bodies, callers first. Calls of recursive functions stay as they are.
void expandCalls(const Model& model, Tally& total) {
  absl::flat_hash_map<const OpName*, Tally> bodies;
  for (const Function& function : model.functions) bodies[function.name] = tallyOf(*function.body);
  Tally callers;
  for (const auto& [name, body] : bodies) {
    for (const auto& [callee, count] : body) ++callers[callee];
  }
  std::vector<const OpName*> ready;
  for (const auto& [name, body] : bodies) {
    if (!callers.contains(name)) ready.push_back(name);
  }
  while (!ready.empty()) {
    const OpName* name = ready.back();
    ready.pop_back();
    const uint64_t calls = std::exchange(total[name], 0);
    for (const auto& [callee, count] : bodies[name]) {
      addTimes(total[callee], count, calls);
      if (--callers[callee] == 0 && bodies.contains(callee)) ready.push_back(callee);
    }
  }
}

using TensorVisitor = std::function<void(std::string_view, const Tensor&)>;

void visitSparse(std::string_view name, const SparseTensorPtr& tensor, const TensorVisitor& visit) {
  if (tensor == nullptr) return;
  for (const TensorPtr& part : {tensor->values, tensor->indices}) {
    if (part != nullptr) visit(name, *part);
  }
}

void visitAttributes(std::string_view name, const Attributes& attributes,
                     const TensorVisitor& visit) {
  for (const Attribute& attribute : attributes) {
    if (const auto* one = std::get_if<TensorPtr>(&attribute.value)) visit(name, **one);
    if (const auto* many = std::get_if<std::vector<TensorPtr>>(&attribute.value)) {
      for (const TensorPtr& tensor : *many) visit(name, *tensor);
    }
    if (const auto* sparse = std::get_if<SparseTensorPtr>(&attribute.value)) {
      visitSparse(name, *sparse, visit);
    }
  }
}

void visitGraph(const Graph& graph, const TensorVisitor& visit) {
  for (const Value* input : graph.inputs()) {
    if (input->defaultValue() != nullptr) visit(input->name, *input->defaultValue());
    visitSparse(input->name, input->sparse(), visit);
  }
  for (const Node& node : graph.nodes()) {
    visitAttributes(node.output() != nullptr ? node.output()->name : node.name, node.attributes(),
                    visit);
  }
}

}  // namespace

OperatorCounts countOperators(const Model& model) {
  Tally tally = tallyOf(model.graph());
  expandCalls(model, tally);
  OperatorCounts counts;
  for (const auto& [name, count] : tally) {
    const std::string key = name->domain.empty() ? name->type : name->domain + "::" + name->type;
    if (count > 0 && key != "Constant") addTimes(counts[key], count, 1);
  }
  return counts;
}

uint64_t totalOf(const OperatorCounts& counts) {
  uint64_t total = 0;
  for (const auto& [name, count] : counts) addTimes(total, count, 1);
  return total;
}

void forEachTensor(const Model& model, const TensorVisitor& visit) {
  for (const Value* constant : model.constants()) {
    if (constant->constant() != nullptr) visit(constant->name, *constant->constant());
    visitSparse(constant->name, constant->sparse(), visit);
  }
  const auto visitEach = [&](const Graph& graph) { visitGraph(graph, visit); };
  forEachGraph(model.graph(), visitEach);
  for (const Function& function : model.functions) {
    visitAttributes(function.name->type, function.attributeDefaults, visit);
    forEachGraph(*function.body, visitEach);
  }
}

std::map<std::string, uint64_t> externalBytesByFile(const Model& model) {
  std::map<std::string, uint64_t> bytes;
  if (model.externalFiles.empty()) return bytes;
  // Tied weights may refer to one range.
  absl::flat_hash_set<std::tuple<std::string_view, uint64_t, uint64_t>> ranges;
  forEachTensor(model, [&](std::string_view, const Tensor& tensor) {
    const ExternalReference* reference = tensor.reference();
    if (reference == nullptr) return;
    if (ranges.emplace(reference->location, reference->offset, tensor.byteSize()).second) {
      addTimes(bytes[reference->location], tensor.byteSize(), 1);
    }
  });
  return bytes;
}

uint64_t storedBytes(const Model& model) {
  std::error_code error;
  uint64_t total = std::filesystem::file_size(model.sourcePath, error);
  if (error) total = 0;
  for (const auto& [location, bytes] : externalBytesByFile(model)) addTimes(total, bytes, 1);
  return total;
}

}  // namespace onnxopt
