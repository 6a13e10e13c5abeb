#include "passes/precision/int8.h"

#include <absl/container/flat_hash_map.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "ir/ops/operands.h"
#include "ir/structure.h"
#include "ir/tensor/rounding.h"
#include "passes/framework/match.h"
#include "passes/framework/reshaping.h"
#include "passes/precision/int8_builder.h"
#include "passes/precision/int8_readers.h"

namespace onnxopt::precision {
namespace {

/// A table with such a number holds masks or positions, beside which the rest of a row would
/// round to zero.
constexpr float kLargestTableEntry = 1e4;
/// Below this, smoothing is not worth a pass of its own over the activations.
constexpr double kLeastSmoothingGain = 1.5;
/// With fewer, a feature that seemed small may be large on other inputs, and then rule its row.
constexpr int64_t kFewestSmoothingRows = 128;

/// The Reshape that gives the rows of a Gemm back the axes that were flattened for it, or null.
/// MatMulInteger needs neither, and a Reshape into a graph output is a copy.
const Node* unflatteningOf(const Node& product) {
  const Node* reshape = soleReader(product.output(), Op::Reshape);
  const Value* rows = product.input(0);
  const Value* batch = sourceOfReshape(product.input(0));
  if (reshape == nullptr || batch == rows || product.input(2) != nullptr ||
      product.intAttribute("transA", 0) != 0 || batch->rank() < 2 ||
      dimensionOf(batch, -1) != dimensionOf(rows, -1)) {
    return nullptr;
  }
  Dims shape = *batch->shape();
  shape.back() = dimensionOf(product.output(), -1);
  return reshape->output()->type.shape == shape ? reshape : nullptr;
}

/// One conversion of one model.
class Int8Rewrite {
 public:
  Int8Rewrite(Model& model, Int8Weights& weights, const Smoothing& smoothing)
      : model_(model), weights_(weights), smoothing_(smoothing), builder_(model) {}

  void convertWeight(const WeightReaders& readers) {
    smallProducts_ += readers.smallProducts;
    if (readers.isConverted() && (readers.weight->constant()->isMissing() || !convert(readers)))
      unusable_.push_back(readers.weight);
  }

  /// Returns the number of nodes that now read 8 bits.
  size_t finish(PassReport& report) {
    for (Node* node : nodesOf(model_)) {
      const auto found = products_.find(node);
      if (found != products_.end()) convertProduct(*node, found->second);
    }
    warnOfUnusableWeights(unusable_, report);
    const auto note = [&](size_t count, std::string_view what) {
      if (count > 0) report.notes.push_back(fmt::format("{}: {}", what, count));
    };
    note(products_.size(), "MatMuls that run in 8 bits");
    note(smallProducts_, "MatMuls too small or thin to gain, which stay in float");
    note(tables_, "Embedding tables stored in 8 bits");
    note(storedOperands_,
         "Weights stored in 8 bits, for convolutions and other layers that still compute in float");
    sortTopologically(model_.graph());
    eraseDeadCode(model_);
    return products_.size() + tables_ + storedOperands_;
  }

 private:
  /// Returns false if the weight is not finite.
  bool convert(const WeightReaders& readers) {
    const Value& weight = *readers.weight;
    std::array<Int8Weight, 2> byTransposition;
    for (const WeightReaders::Product& product : readers.products) {
      Int8Weight& columns = byTransposition[product.transposes ? 1 : 0];
      if (columns.elements == nullptr) {
        const FeatureTransform transform = transformFor(weight.constant(), product);
        const auto quantized = weights_.byColumns(weight.constant(), product.transposes, transform);
        if (!quantized) return false;
        columns = add(*quantized, weight);
        columns.transform = transform;
      }
      products_[product.node] = columns;
    }
    const Int8Weight& transposed = byTransposition[1];
    const auto canGatherColumns = [](const Node* lookup) {
      return lookup->is(Op::Gather) && lookup->input(1)->rank().has_value();
    };
    if (transposed.elements != nullptr && readers.operands.empty() && !readers.lookups.empty() &&
        std::ranges::all_of(readers.lookups, canGatherColumns)) {
      for (Node* lookup : readers.lookups)
        replaceResult(*lookup, builder_.tiedLookup(*lookup, transposed));
      ++tables_;
      return true;
    }
    return (readers.lookups.empty() && readers.operands.empty()) || storeFilters(readers);
  }

  FeatureTransform transformFor(const TensorPtr& weight, WeightReaders::Product product) const {
    FeatureTransform transform{weight->dims()[product.transposes ? 1 : 0], product.block};
    const InputStatistics* statistics = smoothing_.of(weight, product.transposes);
    if (statistics != nullptr && statistics->usableRows >= kFewestSmoothingRows &&
        (statistics->gain >= kLeastSmoothingGain || absorbsFactors(*product.node->input(0)))) {
      transform.factors = statistics->factors;
    }
    return transform;
  }

  void convertProduct(Node& product, Int8Weight weight) {
    const Node* unflattening = unflatteningOf(product);
    Value* x = unflattening != nullptr ? sourceOfReshape(product.input(0)) : product.input(0);
    replaceResult(unflattening != nullptr ? *unflattening : product,
                  builder_.product(product, x, weight));
  }

  bool storeFilters(const WeightReaders& readers) {
    const Value& weight = *readers.weight;
    const bool isTable = !readers.lookups.empty();
    const auto quantized = weights_.byFilters(weight.constant(), *readers.layout);
    if (!quantized) return false;
    if (isTable && magnitudesOf(*quantized->scales, 1).largest * 128 > kLargestTableEntry)
      return true;
    const Int8Weight rows = add(*quantized, weight);
    for (Node* lookup : readers.lookups) replaceResult(*lookup, builder_.lookup(*lookup, rows));
    for (const auto& [node, index] : readers.operands)
      node->setInput(index, builder_.restore(*node, rows, *weight.constant()));
    ++(isTable ? tables_ : storedOperands_);
    return true;
  }

  Int8Weight add(const Quantized& quantized, const Value& weight) {
    return {model_.addConstant(quantized.elements, weight.name + "_int8"),
            model_.addConstant(quantized.scales, weight.name + "_scale")};
  }

  Model& model_;
  Int8Weights& weights_;
  const Smoothing& smoothing_;
  Int8Builder builder_;
  absl::flat_hash_map<const Node*, Int8Weight> products_;
  std::vector<const Value*> unusable_;
  size_t smallProducts_ = 0;
  size_t tables_ = 0;
  size_t storedOperands_ = 0;
};

class Int8Emitter final : public Emitter {
 public:
  Int8Emitter(ChunkWriter writer, std::shared_ptr<const Smoothing> smoothing,
              std::optional<calibrated::Convolutions> convolutions)
      : weights_(std::move(writer)),
        smoothing_(std::move(smoothing)),
        convolutions_(std::move(convolutions)) {}

  std::vector<Layer> layersOf(const Model& model, const FloatNodes& kept) override {
    const auto layerOf = [&](const Value* weight) {
      const Tensor& tensor = *weight->constant();
      return Layer{{}, weight, tensor.byteSize() - tensor.elementCount(), Scheme::Int8};
    };
    std::vector<Layer> layers;
    FloatNodes taken = kept;
    for (const Node* conv : convolutions_ ? convolutions_->nodes() : std::vector<const Node*>()) {
      layers.emplace_back(layerOf(conv->input(1))).nodes = {conv};
      taken.keep(*conv, KeepFloat::Everything);
    }
    for (const WeightReaders& readers : weightReadersOf(model, taken)) {
      if (!readers.isConverted()) continue;
      Layer layer = layerOf(readers.weight);
      layer.nodes = {readers.lookups.begin(), readers.lookups.end()};
      for (const auto& product : readers.products) layer.nodes.push_back(product.node);
      for (const auto& operand : readers.operands) layer.nodes.push_back(operand.node);
      layers.push_back(std::move(layer));
    }
    return layers;
  }

  size_t emit(Model& model, const Plan& plan, PassReport& report,
              const Progress& progress) override {
    const FloatNodes kept = plan.keptFrom(Scheme::Int8);
    const size_t convolutions = emitConvolutions(model, kept, /*isProbe=*/false);
    if (convolutions > 0)
      report.notes.push_back(fmt::format("Convolutions that run in 8 bits: {}", convolutions));
    return convolutions + emitWeights(model, kept, report, progress);
  }

  void emitProbe(Model& model, const Plan& plan) override {
    const FloatNodes kept = plan.keptFrom(Scheme::Int8);
    emitConvolutions(model, kept, /*isProbe=*/true);
    PassReport ignored;
    emitWeights(model, kept, ignored, [](uint64_t, uint64_t) {});
  }

  bool quantizesConvolutions() const override {
    return convolutions_ && !convolutions_->nodes().empty();
  }

 private:
  size_t emitWeights(Model& model, const FloatNodes& kept, PassReport& report,
                     const Progress& progress) {
    const std::vector<WeightReaders> all = weightReadersOf(model, kept);
    const auto bytesOf = [](const WeightReaders& readers) {
      return readers.isConverted() ? readers.weight->constant()->byteSize() : 0;
    };
    uint64_t total = 0;
    for (const WeightReaders& readers : all) total += bytesOf(readers);
    if (total > 0) requireOpset(model, kInt8Opset, "int8");

    Int8Rewrite rewrite(model, weights_, *smoothing_);
    uint64_t done = 0;
    for (const WeightReaders& readers : all) {
      if (readers.isConverted()) progress(std::exchange(done, done + bytesOf(readers)), total);
      rewrite.convertWeight(readers);
    }
    if (total > 0) progress(total, total);
    return rewrite.finish(report);
  }

  size_t emitConvolutions(Model& model, const FloatNodes& kept, bool isProbe) const {
    const size_t count = convolutions_ ? convolutions_->emit(model, kept, isProbe) : 0;
    if (count == 0) return 0;
    sortTopologically(model.graph());
    eraseDeadCode(model);
    return count;
  }

  Int8Weights weights_;
  std::shared_ptr<const Smoothing> smoothing_;
  std::optional<calibrated::Convolutions> convolutions_;
};

}  // namespace

std::unique_ptr<Emitter> int8Emitter(ChunkWriter writer, std::shared_ptr<const Smoothing> smoothing,
                                     std::optional<calibrated::Convolutions> convolutions) {
  return std::make_unique<Int8Emitter>(std::move(writer), std::move(smoothing),
                                       std::move(convolutions));
}

}  // namespace onnxopt::precision
