#include "passes/precision/measured_ranges.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <limits>

#include "passes/framework/builder.h"
#include "passes/precision/half_weights.h"
#include "passes/precision/masks.h"
#include "passes/runtime/reference_session.h"

namespace onnxopt::precision {
namespace {

/// Other inputs may well reach twice what the samples do.
constexpr double kLargestSafePeak = kLargestHalf / 2;
constexpr std::string_view kPeaksOutput = "onnxopt.peaks";

/// A vector with the largest finite magnitude of each of `values`.
struct Peaks {
  Value* vector = nullptr;
  std::vector<const Value*> values;
};

/// Adds the nodes that compute the Peaks of every float in a graph and within it.
class PeakProbes : private Builder {
 public:
  explicit PeakProbes(Model& model) : Builder(model.graph()) {}

  Peaks probe(Graph& graph) {
    std::vector<Node*> nodes;
    for (Node& node : graph.nodes()) nodes.push_back(&node);
    Peaks peaks;
    Values parts;
    const auto measure = [&](std::span<Value* const> values, Node* before) {
      for (Value* value : values) {
        if (value == nullptr || value->dtype() != DType::Float) continue;
        // Right behind the value, so that the runtime can free it as early as ever.
        setInsertionPoint(graph, before);
        parts.push_back(peakOf(value));
        peaks.values.push_back(value);
      }
    };
    measure(graph.inputs(), graph.firstNode());
    for (Node* node : nodes) {
      measure(node->outputs(), node->next());
      const Peaks inner = probeWithin(*node);
      if (inner.values.empty()) continue;
      parts.push_back(inner.vector);
      peaks.values.insert(peaks.values.end(), inner.values.begin(), inner.values.end());
    }
    setInsertionPoint(graph);
    if (!parts.empty()) peaks.vector = concat(parts, 0);
    return peaks;
  }

  static void addOutput(Graph& graph, Value* vector, size_t length) {
    const Type type{.dtype = DType::Float, .shape = Dims{Dim(static_cast<int64_t>(length))}};
    const std::string name = graph.owner() != nullptr ? "" : std::string(kPeaksOutput);
    graph.addOutput(vector, {name, {.type = type}});
  }

 private:
  Value* zeros(Ints dims) {
    const std::vector<double> elements(*elementCountOf(dims));
    return constant(Tensor::fromDoubles(DType::Float, std::move(dims), elements));
  }

  /// An infinity stays one in float16, and so is no overflow. The added zero serves empty tensors.
  Value* peakOf(Value* value) {
    Value* magnitudes = create(Op::Abs, {concat({reshape(value, {-1}), zeros({1})}, 0)});
    if (has(Op::Where)) {
      Value* infinity = scalar(DType::Float, std::numeric_limits<double>::infinity());
      Value* isFinite = create(Op::Less, {magnitudes, infinity});
      magnitudes = create(Op::Where, {isFinite, magnitudes, zeros({})});
    }
    return reduce(Op::ReduceMax, magnitudes, {0}, true);
  }

  Peaks probeWithin(Node& node) {
    if (node.is(Op::If)) return probeBranches(node);
    // A Scan that names the axes of its outputs would need one more.
    const bool stacks =
        node.is(Op::Loop) ||
        (node.is(Op::Scan) && opset() >= 9 && node.findAttribute("scan_output_axes") == nullptr &&
         node.findAttribute("scan_output_directions") == nullptr);
    if (!stacks) return {};
    Graph& body = *node.subgraph("body");
    Peaks peaks = probe(body);
    if (peaks.values.empty()) return {};
    addOutput(body, peaks.vector, peaks.values.size());
    setInsertionPoint(node.graph(), node.next());
    const int64_t width = std::ssize(peaks.values);
    Value* trips = reshape(node.addOutput(), {-1, width});
    peaks.vector = reduce(Op::ReduceMax, concat({trips, zeros({1, width})}, 0), {0}, false);
    return peaks;
  }

  /// Each branch gives zeros for the values of the other.
  Peaks probeBranches(Node& node) {
    const std::vector<Graph*> branches = node.subgraphs();
    std::vector<Peaks> found;
    Peaks all;
    for (Graph* branch : branches) {
      const Peaks& own = found.emplace_back(probe(*branch));
      all.values.insert(all.values.end(), own.values.begin(), own.values.end());
    }
    if (all.values.empty()) return {};
    for (size_t i = 0; i < branches.size(); ++i) {
      setInsertionPoint(*branches[i]);
      Values parts;
      for (size_t j = 0; j < found.size(); ++j) {
        if (!found[j].values.empty())
          parts.push_back(i == j ? found[j].vector : zeros({std::ssize(found[j].values)}));
      }
      addOutput(*branches[i], create(Op::Identity, {concat(parts, 0)}), all.values.size());
    }
    all.vector = node.addOutput();
    return all;
  }
};

}  // namespace

size_t holdMeasuredValues(const Model& model, std::span<const NamedTensors> samples, Holds& holds) {
  const Draft draft(model, holds);
  const std::vector<Node*> originals = nodesOf(model);
  absl::flat_hash_map<const Node*, const Node*> originalOf;
  size_t position = 0;
  for (const Node* copy : nodesOf(*draft.model)) originalOf[copy] = originals[position++];

  Masks(*draft.model, draft.holds).clamp();
  const Peaks peaks = PeakProbes(*draft.model).probe(draft.model->graph());
  if (peaks.values.empty()) return 0;
  PeakProbes::addOutput(draft.model->graph(), peaks.vector, peaks.values.size());
  ReferenceSession session(*draft.model);
  std::vector<double> largest(peaks.values.size());
  for (const NamedTensors& sample : samples) {
    const auto found = session.run(sample).at(std::string(kPeaksOutput))->toDoubles();
    std::ranges::transform(largest, *found, largest.begin(),
                           [](double a, double b) { return std::max(a, b); });
  }

  const auto hold = [&](const Node* copy) {
    const auto original = originalOf.find(copy);
    if (original != originalOf.end()) holds.raise(*original->second, Hold::Arithmetic);
  };
  size_t count = 0;
  for (size_t i = 0; i < largest.size(); ++i) {
    if (largest[i] == 0 || (largest[i] >= kSmallestNormalHalf && largest[i] <= kLargestSafePeak))
      continue;
    ++count;
    hold(peaks.values[i]->producer());
    for (const Use& use : peaks.values[i]->uses()) hold(&use.user());
  }
  return count;
}

}  // namespace onnxopt::precision
