#include "ir/ops/flops.h"

#include <algorithm>
#include <array>
#include <map>

#include "ir/ops/einsum.h"
#include "ir/ops/operands.h"
#include "ir/ops/window.h"

namespace onnxopt {
namespace {

constexpr double kFlopsPerOverlap = 16;

class Estimator {
 public:
  explicit Estimator(double assumedDimension) : assumed_(assumedDimension) {}

  double flopsOf(const Graph& graph) const {
    double total = 0;
    for (const Node& node : graph.nodes()) total += flopsOf(node);
    return total;
  }

  double flopsOf(const Node& node) const {
    if (node.hasSubgraphs()) {
      double dearest = 0;
      for (const Graph* body : node.subgraphs()) dearest = std::max(dearest, flopsOf(*body));
      return dearest;
    }
    if (isShapeWork(node)) return 0;
    if (const std::optional<double> count = multiplyAddsOf(node)) return 2 * *count;
    if (const std::optional<double> count = visitsOf(node)) return *count;
    double largest = 0;
    for (const Value* output : node.outputs()) largest = std::max(largest, elementsOf(output));
    return readsAllOfItsInput(node.op()) ? std::max(largest, elementsOf(node.input(0))) : largest;
  }

 private:
  static bool isShapeWork(const Node& node) {
    using enum Op;
    constexpr std::array kFree{Constant, ConstantOfShape, Identity, Shape, Size};
    return isReshaping(node.op()) || std::ranges::count(kFree, node.op()) > 0 ||
           (node.output() != nullptr && node.output()->contents != nullptr);
  }

  static bool readsAllOfItsInput(Op op) {
    using enum Op;
    constexpr std::array kShrinking{ArgMax,       ArgMin,        GlobalAveragePool,
                                    GlobalLpPool, GlobalMaxPool, TopK};
    return isReduction(op) || std::ranges::count(kShrinking, op) > 0;
  }

  std::optional<double> multiplyAddsOf(const Node& node) const {
    using enum Op;
    const Value* weight = node.input(weightIndex(node.op()));
    switch (node.op()) {
      case ContribFusedGemm:
      case ContribQGemm:
      case Gemm:
        return elementsOf(node.output()) *
               sizeOf(weight, node.intAttribute("transB", 0) != 0 ? 1 : 0);
      case ContribFusedConv:
      case Conv:
      case ConvInteger:
      case DeformConv:
      case QLinearConv:
        return ofConvolution(node.output(), weight);
      case ConvTranspose:
        return ofConvolution(node.input(0), node.input(1));
      case GRU:
      case LSTM:
      case RNN:
        return sizeOf(node.input(0), 0) * sizeOf(node.input(0), 1) *
               (elementsOf(node.input(1)) + elementsOf(node.input(2)));
      case Attention:
        return (elementsOf(node.input(0)) + elementsOf(node.output())) *
               (sizeOf(node.input(1), -2) +
                (node.input(4) != nullptr ? sizeOf(node.input(4), -2) : 0));
      case Einsum:
        return ofEinsum(node);
      default:
        return isProduct(node.op()) ? std::optional(ofMatMul(node, weight)) : std::nullopt;
    }
  }

  /// For operators that read an element many times, though they multiply no matrices.
  std::optional<double> visitsOf(const Node& node) const {
    using enum Op;
    const Value* x = node.input(0);
    switch (node.op()) {
      case AveragePool:
      case LpPool:
      case MaxPool: {
        const auto window = windowOf(node);
        // Inference leaves some sizes of the result open.
        double count = staticShapeOf(node.output()) ? elementsOf(node.output()) : elementsOf(x);
        for (const Dim& size : window ? window->kernel : Dims())
          count *= static_cast<double>(size.constant().value_or(1));
        return count;
      }
      case LRN:
        return elementsOf(x) * static_cast<double>(node.intAttribute("size", 1));
      case Det:
        return elementsOf(x) * sizeOf(x, -1);
      case NonMaxSuppression: {
        const double boxes = sizeOf(x, 1);
        const std::optional<int64_t> most = node.input(2) != nullptr ? intOf(node.input(2)) : 0;
        return kFlopsPerOverlap * elementsOf(node.input(1)) *
               std::clamp(most ? static_cast<double>(*most) : boxes, 0.0, boxes);
      }
      case MaxRoiPool:
      case RoiAlign:
        return sizeOf(node.input(1), 0) * elementsOf(x) / std::max(sizeOf(x, 0), 1.0);
      case STFT:
        return elementsOf(x) * sizeOf(node.output(), 2);
      default:
        return std::nullopt;
    }
  }

  double ofMatMul(const Node& node, const Value* right) const {
    if (node.output()->shape() == nullptr) return assumed_ * elementsOf(right);
    const bool readsRight = isStandard(node.op()) && right->rank().value_or(0) >= 2;
    return elementsOf(node.output()) * (readsRight ? sizeOf(right, -2) : sizeOf(node.input(0), -1));
  }

  /// Each element of `maps` meets one filter: a slice of `weight` along its first axis.
  double ofConvolution(const Value* maps, const Value* weight) const {
    if (maps->shape() == nullptr) return assumed_ * assumed_ * elementsOf(weight);
    return elementsOf(maps) * elementsOf(weight) / std::max(sizeOf(weight, 0), 1.0);
  }

  /// The product of the sizes of all labels, the ellipsis included.
  double ofEinsum(const Node& node) const {
    const std::optional<EinsumEquation> equation = equationOf(node);
    if (!equation) return assumed_ * elementsOf(node.output());
    std::map<int64_t, double> sizes;
    for (size_t i = 0; i < equation->operands.size(); ++i) {
      for (int64_t axis = 0; const int64_t label : equation->operands[i])
        sizes[label] = std::max(sizes[label], sizeOf(node.input(i), axis++));
    }
    double count = 1;
    for (const auto& [label, size] : sizes) count *= std::max(size, 1.0);
    return count;
  }

  double sizeOf(Dim dim) const {
    if (dim.isConstant()) return static_cast<double>(dim.offset());
    return dim.isKnown() ? std::max(dim.estimate(assumed_), 1.0) : assumed_;
  }

  double sizeOf(const Value* value, int64_t axis) const { return sizeOf(dimensionOf(value, axis)); }

  /// A value of unknown rank counts as a matrix.
  double elementsOf(const Value* value) const {
    if (value == nullptr) return 0;
    if (value->shape() == nullptr) return assumed_ * assumed_;
    double count = 1;
    for (const Dim dim : *value->shape()) count *= sizeOf(dim);
    return count;
  }

  double assumed_;
};

}  // namespace

double estimateFlops(const Node& node, double assumedDimension) {
  return Estimator(assumedDimension).flopsOf(node);
}

double estimateFlops(const Graph& graph, double assumedDimension) {
  return Estimator(assumedDimension).flopsOf(graph);
}

}  // namespace onnxopt
