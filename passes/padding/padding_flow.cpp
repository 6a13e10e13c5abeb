#include "passes/padding/padding_flow.h"

#include <absl/container/flat_hash_set.h>

#include <algorithm>

#include "ir/ops/operands.h"
#include "ir/structure.h"
#include "ir/support/error.h"
#include "passes/padding/row_attention.h"

namespace onnxopt::padding {
namespace {

/// A longer Slice would select padding in nearly every batch.
constexpr int64_t kMostSlicedPositions = 4;

void addPosition(RowAxes& axes, const AxisPart& part) {
  const auto isSame = [&](const AxisPart& other) { return isSamePart(part, other); };
  if (std::ranges::none_of(axes.positions, isSame)) axes.positions.push_back(part);
}

/// Where `part` of an operand is in the result, if the node treats each of its indices alone.
std::optional<AxisPart> inResult(const Use& use, const AxisPart& part, Dim extent) {
  const Node& node = use.user();
  const Value* result = node.output();
  if (result == nullptr || result->shape() == nullptr) return std::nullopt;
  if (isReshaping(node.op())) {
    if (use.index() != 0) return std::nullopt;
    return throughReshape(part, extent, *use.value()->shape(), *result->shape());
  }
  // A causal mask looks at a query's position, but at no other query.
  const bool isQuery = node.is(Op::Attention) && use.index() == 0;
  if (isQuery && part.axis + 2 == use.value()->rank()) return part;
  const std::optional<AxisMap> axes = independentAxes(node, use.index());
  const int64_t axis = axes ? (*axes)[part.axis] : kNoAxis;
  if (axis == kNoAxis || dimensionOf(result, axis) != (*use.value()->shape())[part.axis]) {
    return std::nullopt;
  }
  return AxisPart{static_cast<size_t>(axis), part.step};
}

/// The values of the main graph that can be computed before `embedding`.
absl::flat_hash_set<const Value*> valuesIndependentOf(const Node& embedding) {
  const Graph& graph = embedding.graph();
  absl::flat_hash_set<const Value*> values(graph.inputs().begin(), graph.inputs().end());
  const auto isIndependent = [&](const Value* value) {
    return value == nullptr || value->isConstant() || values.contains(value);
  };
  for (const Node& node : graph.nodes()) {
    if (&node == &embedding || node.hasSubgraphs()) continue;
    if (!std::ranges::all_of(node.inputs(), isIndependent)) continue;
    values.insert(node.outputs().begin(), node.outputs().end());
  }
  return values;
}

/// Tracks which elements of each value are *stale*: packing may have changed them. They are those
/// at which one of the value's RowAxes::positions is padding.
class StaleElements {
 public:
  StaleElements(const Node& embedding, const PaddingIndicators& indicators)
      : indicators_(indicators), independent_(valuesIndependentOf(embedding)) {}

  PaddingFlow follow(const TokenLayouts& layouts, std::span<const TokenOutput> outputs) {
    visitGraph(layouts);
    absl::flat_hash_set<size_t> zeroed;
    for (const TokenOutput& output : outputs) zeroed.insert(output.index);
    const Graph& graph = layouts.graph();
    for (size_t i = 0; i < graph.outputCount(); ++i) {
      const RowAxes* stale = staleIn(graph.output(i));
      if (stale != nullptr && (!zeroed.contains(i) || stale->positions.size() > 1)) {
        leakAt("output " + quote(graph.outputInfo(i).name));
      }
    }
    return std::move(flow_);
  }

 private:
  /// The main graph, or a branch of one of its Ifs.
  struct Scope {
    const TokenLayouts& layouts;
    MaskValues masks;

    BatchShape shape() const { return {layouts.batch(), layouts.sequence()}; }
  };

  const RowAxes* staleIn(const Value* value) const {
    const auto found = stale_.find(value);
    return found != stale_.end() ? &found->second : nullptr;
  }

  void leakAt(std::string place) {
    if (flow_.leak.empty()) flow_.leak = std::move(place);
  }

  void visitGraph(const TokenLayouts& layouts) {
    Scope scope{layouts, MaskValues(layouts, indicators_)};
    absl::flat_hash_map<const Graph*, const TokenLayouts*> branches;
    for (const auto& branch : layouts.branches()) branches[&branch->graph()] = branch.get();
    for (const Node& node : layouts.graph().nodes()) {
      if (node.is(Op::Shape) || node.is(Op::Size)) continue;
      for (const Graph* subgraph : node.subgraphs()) {
        const auto branch = branches.find(subgraph);
        if (branch != branches.end()) visitGraph(*branch->second);
        if (branch != branches.end() ? returnsStale(*subgraph, layouts) : readsStale(*subgraph)) {
          leakAt(describe(node));
        }
      }
      visitNode(node, scope);
    }
  }

  bool readsStale(const Graph& subgraph) const {
    const auto hasStaleOperand = [&](const Node& node) {
      return std::ranges::any_of(node.inputs(), [&](const Value* x) { return stale_.contains(x); });
    };
    const auto readsWithin = [&](const Node& node) {
      return hasStaleOperand(node) || std::ranges::any_of(node.subgraphs(), [&](const Graph* each) {
               return hasStaleOperand(each->returnNode());
             });
    };
    return hasStaleOperand(subgraph.returnNode()) || anyNode(subgraph, readsWithin);
  }

  /// Whether a branch gives stale elements other than those that its If's layouts account for.
  bool returnsStale(const Graph& branch, const TokenLayouts& outer) const {
    for (size_t i = 0; i < branch.outputCount(); ++i) {
      const RowAxes* stale = staleIn(branch.output(i));
      const bool isPerToken = outer.layoutOf(branch.owner()->output(i)) != nullptr;
      if (stale != nullptr && (!isPerToken || stale->positions.size() > 1)) return true;
    }
    return false;
  }

  void visitNode(const Node& node, Scope& scope) {
    RowAxes result;
    for (const Use& use : node.operands()) {
      const RowAxes* stale = staleIn(use.value());
      if (stale == nullptr || carry(use, *stale, scope, result)) continue;
      if (isPositionRead(use, *stale, scope.layouts)) {
        flow_.reads.push_back({&node, {stale->batch, stale->positions.front()}});
      } else {
        leakAt(describe(node));
      }
    }
    const std::optional<size_t> keys = softmaxAxisOf(node);
    const bool attends = node.is(Op::Attention) ||
                         (keys && dimensionOf(node.output(), *keys) == scope.layouts.sequence());
    // Where the queries are tokens, the results of an empty row are stale in any case.
    flow_.needsTokenInEachRow |= attends && result.positions.empty();
    for (const Value* output : node.outputs()) {
      if (output != nullptr) record(*output, result, scope);
    }
  }

  void record(const Value& value, RowAxes axes, Scope& scope) {
    if (const TokenLayout* layout = scope.layouts.layoutOf(&value)) {
      axes.batch = layout->batch;
      addPosition(axes, layout->position);
    }
    const auto isOverwritten = [&](const AxisPart& part) {
      return scope.masks.atPadding(value, axes.batch, part).kind == MaskValue::Kind::Exactly;
    };
    axes.positions.erase(std::ranges::remove_if(axes.positions, isOverwritten).begin(),
                         axes.positions.end());
    if (axes.positions.empty()) return;
    if (value.shape() == nullptr) return leakAt(describe(*value.producer()));
    stale_[&value] = std::move(axes);
  }

  /// Adds the stale elements that an operand causes to `result`. False if they may be anywhere.
  bool carry(const Use& use, const RowAxes& stale, Scope& scope, RowAxes& result) {
    if (scope.layouts.movesRows(use.user()) && use.index() == 0) {
      result = stale;
      return true;
    }
    RowAxes moved = result;
    if (stale.batch) {
      moved.batch = inResult(use, *stale.batch, scope.layouts.batch());
      if (!moved.batch || (result.batch && !isSamePart(*result.batch, *moved.batch))) return false;
    }
    for (const AxisPart& part : stale.positions) {
      if (const auto there = inResult(use, part, scope.layouts.sequence())) {
        addPosition(moved, *there);
      } else if (!ignoresPadding(use, stale, part, moved.batch, scope)) {
        return false;
      }
    }
    result = std::move(moved);
    return true;
  }

  /// Whether a node that combines all positions along `part` gives the padded ones no weight.
  bool ignoresPadding(const Use& use, const RowAxes& stale, const AxisPart& part,
                      const std::optional<AxisPart>& resultBatch, Scope& scope) {
    const Node& node = use.user();
    const Dim sequence = scope.layouts.sequence();
    if (!isWholeAxis(*use.value(), part, sequence)) return false;
    if (softmaxAxisOf(node) == part.axis || node.is(Op::ReduceMax)) {
      flow_.needsTokenInEachRow |= node.is(Op::ReduceMax);
      return scope.masks.hidesPadding(*use.value(), stale, part);
    }
    const auto operands = operandAxes(node, {resultBatch}, scope.shape());
    if (!operands) return false;
    if (node.is(Op::Attention)) {
      const Value* mask = node.input(kMaskOperand);
      if (usesCache(node) || mask == nullptr || dimensionOf(mask, -1) != sequence) return false;
      RowAxes ofMask = (*operands)[kMaskOperand];
      ofMask.positions = {{*mask->rank() - 1}};
      return use.index() != kMaskOperand && part.axis + 2 == use.value()->rank() &&
             scope.masks.hidesPadding(*mask, ofMask, ofMask.positions.front());
    }
    return std::ranges::any_of(contractedAxesOf(node), [&](const std::array<size_t, 2>& pair) {
      const size_t other = 1 - use.index();
      const Value& weights = *node.input(other);
      return pair[use.index()] == part.axis && isWholeAxis(weights, {pair[other]}, sequence) &&
             scope.masks.atPadding(weights, (*operands)[other].batch, {pair[other]}).is(0);
    });
  }

  bool isPositionRead(const Use& use, const RowAxes& stale, const TokenLayouts& layouts) const {
    if (use.index() != 0 || stale.positions.size() != 1) return false;
    const Node& node = use.user();
    const AxisPart& position = stale.positions.front();
    const bool isWhole = isWholeAxis(*use.value(), position, layouts.sequence());
    if (node.is(Op::Slice)) return isWhole && isShortSlice(node, position.axis);

    const Value* indices = node.input(1);
    if (indices == nullptr || !(indices->isConstant() || independent_.contains(indices))) {
      return false;
    }
    if (node.is(Op::Gather) && axisOf(node) == position.axis && isWhole) return true;
    // The others select rows too, by numbers that mean something else once rows have left.
    if (layouts.pickedRows() != nullptr) return false;
    if (node.is(Op::Gather)) {
      return axisOf(node) == position.axis &&
             dimensionOf(use.value(), position.axis) == layouts.batch() * layouts.sequence();
    }
    if (!isWhole || position.axis != 1 || dimensionOf(use.value(), 0) != layouts.batch()) {
      return false;
    }
    if (node.is(Op::GatherElements)) return axisOf(node) == 1;
    return node.is(Op::GatherND) &&
           dimensionOf(indices, -1) == 2 - node.intAttribute("batch_dims", 0);
  }

  static bool isShortSlice(const Node& slice, size_t axis) {
    const auto ranges = rangesOf(slice);
    if (!ranges || dimensionOf(slice.output(), axis).upperBound() > kMostSlicedPositions) {
      return false;
    }
    const auto range = std::ranges::find(*ranges, axis, &SliceRange::axis);
    return range != ranges->end() && range->start.isConstant() && range->end.isConstant();
  }

  const PaddingIndicators& indicators_;
  absl::flat_hash_set<const Value*> independent_;
  absl::flat_hash_map<const Value*, RowAxes> stale_;
  PaddingFlow flow_;
};

}  // namespace

PaddingFlow followPadding(const Node& embedding, const TokenLayouts& layouts,
                          const PaddingIndicators& indicators,
                          std::span<const TokenOutput> outputs) {
  return StaleElements(embedding, indicators).follow(layouts, outputs);
}

}  // namespace onnxopt::padding
