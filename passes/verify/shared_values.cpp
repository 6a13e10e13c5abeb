#include "passes/verify/shared_values.h"

#include <absl/container/flat_hash_map.h>
#include <fmt/format.h>

#include <utility>

#include "ir/clone.h"
#include "ir/structure.h"
#include "passes/measure/size_needs.h"
#include "passes/verify/instruments.h"

namespace onnxopt::verification {
namespace {

/// The results of the main graph, by the names that saving would give them. Null for a name that
/// several have.
absl::flat_hash_map<std::string, Value*> resultsByName(const Graph& graph) {
  absl::flat_hash_map<std::string, Value*> results;
  for (const Node& node : graph.nodes()) {
    for (Value* result : node.outputs()) {
      if (result == nullptr || result->name.empty() || result->isGraphOutput() ||
          node.is(Op::Constant)) {
        continue;
      }
      const auto [entry, isNew] = results.emplace(result->name, result);
      if (!isNew) entry->second = nullptr;
    }
  }
  for (size_t i = 0; i < graph.outputCount(); ++i) {
    Value* output = graph.output(i);
    results[graph.outputInfo(i).name] = output->producer() != nullptr ? output : nullptr;
  }
  return results;
}

std::string probeName(size_t position) { return fmt::format("onnxopt.probe.{}", position); }
std::string cutName(size_t position) { return fmt::format("onnxopt.cut.{}", position); }

}  // namespace

SharedValues::SharedValues(const ModelPair& models, const NamedTensors& feed)
    : models_(models), feed_(feed) {
  const auto originals = resultsByName(models.reference.graph());
  absl::flat_hash_map<const Value*, Entry> shared;
  for (const auto& [name, value] : resultsByName(models.candidate.graph())) {
    const auto original = originals.find(name);
    if (value == nullptr || original == originals.end() || original->second == nullptr) continue;
    const auto [entry, isNew] = shared.try_emplace(value, Entry{name, original->second, value});
    // One value may be several outputs, and the choice must not depend on the hash.
    if (!isNew && name < entry->second.name) entry->second = {name, original->second, value};
  }
  for (const Node& node : models.candidate.graph().nodes()) {
    for (const Value* result : node.outputs()) {
      if (const auto entry = shared.find(result); entry != shared.end()) {
        entries_.push_back(entry->second);
      }
    }
  }
  divideIntoWindows();
}

void SharedValues::divideIntoWindows() {
  constexpr double kMostElements = 1U << 29U;
  // For a value whose size depends on data.
  constexpr int64_t kGuessedElements = 1 << 18;
  const auto sized = cloneModel(models_.reference);
  measure::InputShapes shapes;
  for (const auto& [name, tensor] : feed_) shapes[name] = tensor->dims();
  measure::inferShapesFrom(shapes, *sized);
  auto results = resultsByName(sized->graph());
  double elements = 0;
  for (size_t i = 0; i < entries_.size(); ++i) {
    if (windows_.empty() || elements > kMostElements) {
      windows_.emplace_back();
      elements = 0;
    }
    windows_.back().push_back(i);
    const Value* result = results[entries_[i].name];
    const bool hasShape = result != nullptr && result->shape() != nullptr;
    const Dim count = hasShape ? product(*result->shape()) : Dim();
    elements += static_cast<double>(count.constant().value_or(kGuessedElements));
  }
}

Value& SharedValues::value(Side side, size_t position) const {
  return *(side == Side::Original ? entries_[position].inOriginal : entries_[position].inNew);
}

SharedValues::Observation SharedValues::run(Side side, std::span<const size_t> positions,
                                            const Tensors& cuts, bool onlySketches) const {
  // A forked child has our values at the same addresses.
  IsolationOptions how{.edit = [&](Model& copy) {
    Graph& graph = copy.graph();
    while (onlySketches && graph.outputCount() > 0) graph.eraseOutput(graph.outputCount() - 1);
    for (const auto& [i, tensor] : cuts) cutAt(value(side, i), tensor->dtype(), cutName(i));
    for (const size_t i : positions) addProbe(value(side, i), probeName(i));
    eraseDeadCode(copy);
  }};
  if (onlySketches) how.session.digest = sketchOf;
  NamedTensors feed = feed_;
  for (const auto& [i, tensor] : cuts) feed[cutName(i)] = tensor;
  Model& model = side == Side::Original ? models_.reference : models_.candidate;
  IsolatedSession session =
      models_.options.runner.load("comparing inner values", model, std::move(how));
  Observation seen{side == Side::Original ? session.run(feed) : models_.runCandidate(session, feed),
                   {}};
  for (const size_t i : positions) {
    if (auto probe = seen.outputs.extract(probeName(i))) seen.values[i] = probe.mapped();
  }
  return seen;
}

SharedValues::Tensors SharedValues::sketch(Side side, const Tensors& cuts) const {
  Tensors sketches;
  for (const auto& window : windows_) {
    sketches.merge(run(side, window, cuts, /*onlySketches=*/true).values);
  }
  return sketches;
}

SharedValues::Observation SharedValues::observe(Side side, std::span<const size_t> positions,
                                                const Tensors& cuts) const {
  return run(side, positions, cuts, /*onlySketches=*/false);
}

}  // namespace onnxopt::verification
