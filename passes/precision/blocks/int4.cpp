#include "passes/precision/blocks/int4.h"

#include <absl/container/flat_hash_set.h>
#include <fmt/format.h>

#include <algorithm>

#include "ir/structure.h"
#include "passes/precision/blocks/block_builder.h"
#include "passes/precision/int8.h"

namespace onnxopt::precision::blocks {
namespace {

constexpr int64_t kInt4IrVersion = 10;
/// One weight in this many may be of an LM head and have 8 bits, which adds a sixth of a bit to
/// all.
constexpr int64_t kWeightsPerWideOne = 24;

struct RoundedLayer {
  WeightReaders readers;
  const BlockWeight* weight = nullptr;
};

/// Returns the number of nodes that now read 4 bits.
size_t rewriteReaders(Model& model, std::span<const RoundedLayer> layers, PassReport& report) {
  absl::flat_hash_map<const Node*, const RoundedLayer*> layersByNode;
  size_t products = 0;
  size_t tables = 0;
  for (const RoundedLayer& layer : layers) {
    for (const auto& product : layer.readers.products) layersByNode[product.node] = &layer;
    for (const Node* lookup : layer.readers.lookups) layersByNode[lookup] = &layer;
    products += layer.readers.products.size();
    tables += layer.readers.lookups.empty() ? 0 : 1;
  }
  BlockBuilder builder(model);
  for (Node* node : nodesOf(model)) {
    const auto found = layersByNode.find(node);
    if (found == layersByNode.end()) continue;
    const BlockWeight& weight = *found->second->weight;
    const std::string& name = found->second->readers.weight->name;
    replaceResult(*node, node->is(Op::Gather) ? builder.lookup(*node, weight, name)
                                              : builder.product(*node, weight, name));
  }
  sortTopologically(model.graph());
  eraseDeadCode(model);
  if (products > 0) report.notes.push_back(fmt::format("MatMuls with 4-bit weights: {}", products));
  if (tables > 0)
    report.notes.push_back(fmt::format("Embedding tables stored in 4 bits: {}", tables));
  if (model.irVersion < kInt4IrVersion) {
    report.notes.push_back(fmt::format("Raised the IR version from {} to {}, for the 4-bit types",
                                       std::exchange(model.irVersion, kInt4IrVersion),
                                       kInt4IrVersion));
  }
  return products + tables;
}

class Int4Emitter final : public Emitter {
 public:
  Int4Emitter(const ChunkWriter& writer, const std::shared_ptr<const Smoothing>& smoothing,
              bool realistic)
      : weights_(writer, smoothing, realistic), int8_(int8Emitter(writer, smoothing)) {}

  std::vector<Layer> layersOf(const Model& model, const FloatNodes& kept) override {
    absl::flat_hash_set<const Value*> suited;
    for (const WeightReaders& readers : weightReadersOf(model, kept)) {
      if (suitsBlocks(readers)) suited.insert(readers.weight);
    }
    std::vector<Layer> layers = int8_->layersOf(model, kept);
    for (Layer& layer : layers) {
      if (suited.contains(layer.weight)) layer.scheme = Scheme::Int4;
    }
    return layers;
  }

  size_t emit(Model& model, const Plan& plan, PassReport& report,
              const Progress& progress) override {
    std::vector<RoundedLayer> layers = round(model, plan, progress);
    // The int8 emitter says which weights are not finite.
    Plan rest = plan;
    absl::flat_hash_set<TensorPtr> rounded;
    for (const RoundedLayer& layer : layers) rounded.insert(layer.readers.weight->constant());
    for (Layer& layer : rest.layers) {
      if (layer.scheme == Scheme::Int4 && !rounded.contains(layer.weight->constant()))
        layer.scheme = Scheme::Int8;
    }
    // It goes first, since it would take our scales for weights.
    const size_t changes = int8_->emit(model, rest, report, [](uint64_t, uint64_t) {});
    return changes + (layers.empty() ? 0 : rewriteReaders(model, layers, report));
  }

 private:
  std::vector<RoundedLayer> round(const Model& model, const Plan& plan, const Progress& progress) {
    std::vector<RoundedLayer> layers;
    uint64_t total = 0;
    for (WeightReaders& readers : weightReadersOf(model, plan.keptFrom(Scheme::Int4))) {
      if (!suitsBlocks(readers)) continue;
      total += readers.weight->constant()->byteSize();
      layers.push_back({std::move(readers)});
    }
    std::ranges::stable_sort(
        layers, {}, [&](const RoundedLayer& layer) { return weights_.inputKeyOf(layer.readers); });
    int64_t elements = 0;
    for (const Layer& layer : plan.layers) elements += layer.weight->constant()->elementCount();
    uint64_t done = 0;
    for (RoundedLayer& layer : layers) {
      progress(done, total);
      layer.weight = weights_.of(layer.readers, elements / kWeightsPerWideOne);
      done += layer.readers.weight->constant()->byteSize();
    }
    if (total > 0) progress(total, total);
    std::erase_if(layers, [](const RoundedLayer& layer) { return layer.weight == nullptr; });
    return layers;
  }

  BlockWeights weights_;
  std::unique_ptr<Emitter> int8_;
};

}  // namespace

std::unique_ptr<Emitter> int4Emitter(const ChunkWriter& writer,
                                     const std::shared_ptr<const Smoothing>& smoothing,
                                     bool realistic) {
  return std::make_unique<Int4Emitter>(writer, smoothing, realistic);
}

}  // namespace onnxopt::precision::blocks
