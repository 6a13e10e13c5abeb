#include "passes/surgery/picture_repairs.h"

#include <absl/container/flat_hash_set.h>
#include <fmt/format.h>

#include <algorithm>

#include "ir/ops/operands.h"
#include "ir/ops/window.h"
#include "ir/shape/inference.h"
#include "ir/shape/input_shapes.h"
#include "ir/structure.h"
#include "ir/support/error.h"
#include "passes/framework/match.h"
#include "passes/framework/resizing.h"
#include "passes/framework/slicing.h"
#include "passes/shapes/input_dimensions.h"
#include "passes/surgery/inferred_size.h"
#include "passes/surgery/picture_sizes.h"
#include "passes/surgery/row_flow.h"

namespace onnxopt::surgery {
namespace {

bool takesChannelsFirst(const Node& node) {
  const Flow flow = flowOf(node.op());
  return flow == Flow::Convolution || flow == Flow::PerChannel || flow == Flow::PerSample;
}

/// Whether the other operands of `node`, which mixes the positions along `axis` of its first, suit
/// any number of them.
bool suitsAnySize(const Node& node, size_t axis) {
  if (takesChannelsFirst(node)) return axis >= kFirstSpatialAxis;
  switch (flowOf(node.op())) {
    case Flow::Recurrence:
      return axis + 1 < node.input(0)->rank();
    case Flow::Concat:
    case Flow::Pad:
    case Flow::Reduction:
    case Flow::Reshape:
    case Flow::Resize:
    case Flow::Slice:
    case Flow::Tile:
      return true;
    default:
      return false;
  }
}

/// The constant or input that `value` is a copy or a conversion of, or else `value`.
const Value& originOf(const Value& value) {
  const Value* origin = &value;
  while (const Node* node = origin->producer()) {
    if (!onlyCopies(node->op()) && !node->is(Op::Cast) && !node->is(Op::DequantizeLinear)) break;
    origin = node->input(0);
  }
  return *origin;
}

class PictureRepairer {
 public:
  PictureRepairer(Model& model, std::vector<std::string>& notes)
      : model_(model),
        notes_(notes),
        builder_(model.graph()),
        sizes_(model.graph()),
        sources_(model) {}

  void run(std::span<const PictureAxis> axes) {
    // No stride or window leaves a remainder of this, so a larger picture rounds as the old one
    // did.
    constexpr double kGrowth = 5040 * 1024;
    for (const auto& [input, axis, name] : axes) {
      Dim& declared = (*input->declared->type.shape)[axis];
      largerSizes_.push_back(declared.estimate(1) + kGrowth);
      declared = model_.dims().symbol(name);
    }
    assignInputTypes(model_);
    for (const auto& [input, axis, name] : axes) {
      model_.dims().assumeNonZero(dimensionOf(input, axis));
      noteResult(*input);
    }
    for (Node& node : model_.graph().nodes()) visit(node);
    for (size_t i = 0; i < model_.graph().outputCount(); ++i) declareOutput(i);
  }

 private:
  void noteResult(Value& value) {
    dependents_.insert(&value);
    sizes_.noteNewType(value);
    offerSizes(value);
  }

  void offerSizes(Value& value) {
    for (size_t axis = 0; axis < value.rank().value_or(0); ++axis) sources_.add(value, axis);
  }

  void visit(Node& node) {
    const auto depends = [&](const Value* value) { return dependents_.contains(value); };
    if (node.hasSubgraphs() && std::ranges::any_of(capturesOf(node), depends))
      refuseNode(node, "reads the picture in a subgraph, where its size cannot be followed");
    if (std::ranges::none_of(node.inputs(), depends)) {
      for (Value* result : node.outputs()) {
        if (result != nullptr) offerSizes(*result);
      }
      return;
    }
    builder_.setInsertionPoint(model_.graph(), &node);
    refuseTiedOperands(node);
    refuseDivergingSizes(node);
    const std::optional<Dims> shape = repair(node);
    if (node.isUnused()) return;
    inferAnew(node);
    if (shape) node.output()->type.shape = shape;
    for (Value* result : node.outputs()) {
      if (result != nullptr) noteResult(*result);
    }
  }

  /// A node that cannot be inferred reads nothing resized, and so keeps its types.
  static void inferAnew(Node& node) {
    if (node.is(Op::Opaque) || node.hasSubgraphs()) return;
    for (Value* result : node.outputs()) {
      if (result == nullptr) continue;
      result->type.shape.reset();
      result->contents.reset();
      if (result->declared != nullptr) result->declared->type.shape.reset();
    }
    refineTypes(node);
  }

  [[noreturn]] static void refuseTied(const Node& node, const Value& operand) {
    const Value& origin = originOf(operand);
    refuseNode(node, fmt::format("reads {}, which is {} and so tied to the old size{}",
                                 quote(origin.name), printable(toString(origin.type)),
                                 origin.isInput() ? "; free it too" : ""));
  }

  /// Whatever runs along a resized axis, or is mixed with its positions, must be resized too.
  void refuseTiedOperands(const Node& node) const {
    absl::flat_hash_set<int64_t> resultAxes;
    bool mixes = false;
    for (const Use& use : node.operands()) {
      if (use.value() == nullptr || readsNoElements(use) || !sizes_.isResized(*use.value()))
        continue;
      if (node.is(Op::Opaque) || node.hasSubgraphs())
        refuseNode(node, "is not known to take other sizes");
      const std::optional<AxisMap> axes = resizableAxes(node, use.index());
      for (size_t axis = 0; axis < *use.value()->rank(); ++axis) {
        if (!sizes_.isResized(*use.value(), axis)) continue;
        if (axes && (*axes)[axis] != kNoAxis) {
          resultAxes.insert((*axes)[axis]);
        } else {
          mixes |= !suitsAnySize(node, axis);
        }
      }
    }
    for (const Use& use : node.operands()) {
      const Value* operand = use.value();
      if (operand == nullptr || readsNoElements(use)) continue;
      const bool isFixed = staticShapeOf(operand) && !holdsOneElement(operand);
      if (mixes && isFixed && !dependents_.contains(operand)) refuseTied(node, *operand);
      const AxisMap axes = resizableAxes(node, use.index()).value_or(AxisMap());
      for (size_t axis = 0; axis < axes.size(); ++axis) {
        const Dim size = dimensionOf(operand, axis);
        if (resultAxes.contains(axes[axis]) && size.isConstant() && (size != 1 || !broadcasts(use)))
          refuseTied(node, *operand);
      }
    }
    if (mixes && node.findAttribute("split") != nullptr)
      refuseNode(node, "has parts of fixed sizes");
  }

  /// Refuses operands whose sizes must agree, and did so only at the old size: `width + 4` and `2 *
  /// width`, or `width + 4` and a `width` that was 1 and broadcast.
  void refuseDivergingSizes(const Node& node) const {
    absl::flat_hash_map<int64_t, Dim> sizesByResultAxis;
    for (const Use& use : node.operands()) {
      const Value* operand = use.value();
      if (operand == nullptr || !sizes_.isResized(*operand)) continue;
      if (!broadcasts(use) && !node.is(Op::Concat)) continue;
      const AxisMap axes = resizableAxes(node, use.index()).value_or(AxisMap());
      for (size_t axis = 0; axis < axes.size(); ++axis) {
        const Dim size = dimensionOf(operand, axis);
        if (axes[axis] == kNoAxis || !sizes_.isResized(*operand, axis) || !size.isNamed()) continue;
        const Dim other = sizesByResultAxis.try_emplace(axes[axis], size).first->second;
        if (agreeOnLargerPicture(size, other)) continue;
        refuseNode(node, fmt::format("combines the sizes {} and {}, which fit only at the old size",
                                     printable(other.toString()), printable(size.toString())));
      }
    }
  }

  bool agreeOnLargerPicture(Dim a, Dim b) const {
    return std::ranges::any_of(largerSizes_, [&](double size) {
      const auto [smaller, larger] = std::minmax({a.estimate(size), b.estimate(size)});
      return smaller == larger || smaller == 1;
    });
  }

  /// Returns the new shape of the result, if inference might not find it.
  std::optional<Dims> repair(Node& node) {
    if (!dependents_.contains(node.input(0)) || !node.input(0)->rank()) return std::nullopt;
    if (node.is(Op::Resize)) return repairResize(node);
    if (node.is(Op::Expand)) return repairExpand(node);
    if (!sizes_.isResized(*node.input(0))) return std::nullopt;
    if (isReshaping(node.op())) return repairReshaping(node);
    if (node.is(Op::Slice)) repairSlice(node);
    if (node.is(Op::AveragePool) || node.is(Op::MaxPool)) repairPool(node);
    if (node.findAttribute("output_shape") != nullptr) refuseNode(node, "has a fixed output_shape");
    return std::nullopt;
  }

  /// Sizes that the model computes from the picture's shape are right as they are.
  bool needsRepair(const Node& node, const Value& sizes) const {
    if (sizes_.hasOldContents(sizes)) return true;
    if (dependents_.contains(&sizes)) return false;
    refuseNode(node, "has sizes that are not known until the model runs");
  }

  Value* listSizes(const Node& node, std::span<const Dim> dims) {
    if (!sources_.covers(dims)) refuseNode(node, "needs a size that cannot be computed");
    return sources_.build(builder_, dims);
  }

  std::optional<Dims> repairReshaping(Node& node) {
    const Value& x = *node.input(0);
    if (node.is(Op::Squeeze)) {
      const Dims& old = *sizes_.oldShapeOf(x);
      const Ints listed = listOperand(node, "axes", 1).value_or(Ints());
      for (size_t axis = 0; axis < old.size(); ++axis) {
        const auto isThis = [&](int64_t each) { return normalizeAxis(each, old.size()) == axis; };
        const bool goes = listed.empty() ? old[axis] == 1 : std::ranges::any_of(listed, isThis);
        if (goes && sizes_.isResized(x, axis)) refuseNode(node, "removes an axis that would grow");
      }
      if (listed.empty()) replaceSqueeze(node, old);
    }
    if (!node.is(Op::Reshape) && !node.is(Op::Flatten)) return std::nullopt;
    std::optional<Dims> shape = sizes_.shapeAfterReshape(x, *node.output());
    if (node.is(Op::Flatten) || !needsRepair(node, *node.input(1))) return std::nullopt;
    if (!shape) refuseNode(node, "does not show on which axes the picture's positions end up");
    retarget(builder_, node, {*x.shape(), keepingInferredSize(node, *shape)},
             [&](std::span<const Dim> dims) { return listSizes(node, dims); });
    return shape;
  }

  /// Without its list of axes, a Squeeze would also drop those that shrink to 1.
  void replaceSqueeze(Node& squeeze, const Dims& old) {
    Ints axes;
    for (int64_t axis = 0; axis < std::ssize(old); ++axis) {
      if (old[axis] == 1) axes.push_back(axis);
    }
    replaceResult(squeeze, builder_.squeeze(squeeze.input(0), axes));
  }

  /// The Identity keeps the old shape apart, where `replacement` is the node's own operand.
  void replaceResult(Node& node, Value* replacement) {
    Value* twin = builder_.create(Op::Identity, {replacement});
    twin->name = node.output()->name;
    const Dims* old = sizes_.oldShapeOf(*node.output());
    sizes_.setOldShape(*twin, old != nullptr ? std::optional(*old) : std::nullopt);
    node.output()->replaceAllUsesWith(twin);
    noteResult(*twin);
  }

  std::optional<Dims> repairExpand(Node& expand) {
    const Value& x = *expand.input(0);
    const Dims* old = sizes_.oldShapeOf(*expand.output());
    if (old == nullptr || !sizes_.hasOldContents(*expand.input(1))) return std::nullopt;
    Dims shape = sizes_.shapeAfterScaling(x, *old);
    for (size_t axis = 0; axis < *x.rank(); ++axis) {
      if (dimensionOf(&x, axis) != 1)
        shape[axis + shape.size() - *x.rank()] = dimensionOf(&x, axis);
    }
    if (shape == *old) return std::nullopt;
    retarget(builder_, expand, {*x.shape(), shape},
             [&](std::span<const Dim> dims) { return listSizes(expand, dims); });
    return shape;
  }

  std::optional<Dims> repairResize(Node& resize) {
    const Value& x = *resize.input(0);
    const Value* given = resize.input(3);
    if (given == nullptr || dimensionOf(given, 0) == 0 || sizes_.oldShapeOf(x) == nullptr ||
        resize.stringAttribute("keep_aspect_ratio_policy", "stretch") != "stretch" ||
        !needsRepair(resize, *given)) {
      return std::nullopt;
    }
    Dims entries = *contentsOf(given);
    const auto entryFor = [&](size_t axis) {
      const std::optional<size_t> index = resizeEntryOf(resize, axis);
      return index && *index < entries.size() ? &entries[*index] : nullptr;
    };
    Dims old = *sizes_.oldShapeOf(x);
    for (size_t axis = 0; axis < old.size(); ++axis) {
      if (const Dim* entry = entryFor(axis)) old[axis] = *entry;
    }
    Dims shape = sizes_.shapeAfterScaling(x, old);
    bool fixesPicture = false;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      Dim* entry = entryFor(axis);
      if (entry != nullptr) *entry = shape[axis];
      if (entry == nullptr) shape[axis] = dimensionOf(&x, axis);
      fixesPicture |= sizes_.isResized(x, axis) && shape[axis].isConstant();
    }
    if (fixesPicture)
      notes_.push_back(fmt::format("The {} still gives {}", describe(resize), toString(shape)));
    resize.setInput(3, listSizes(resize, entries));
    sizes_.setOldShape(*resize.output(), old);
    return shape;
  }

  /// A range that reached the old end reaches the new one. One that ended inside was a crop.
  void repairSlice(Node& slice) {
    constexpr int64_t kOpenEnd = INT32_MAX;
    Value* x = slice.input(0);
    std::optional<std::vector<SliceRange>> ranges = rangesOf(slice);
    if (!ranges) refuseNode(slice, "has bounds that are not known until the model runs");
    bool changes = false;
    for (SliceRange& range : *ranges) {
      if (!sizes_.isResized(*x, range.axis)) continue;
      const int64_t old = (*sizes_.oldShapeOf(*x))[range.axis].estimate(1);
      const int64_t start = range.start.constant().value_or(0);
      const int64_t end = range.end.constant().value_or(kOpenEnd);
      const bool startsInside = start > 1 && start < kOpenEnd && 2 * start >= old;
      if (startsInside || (end > 1 && end < old))
        refuseNode(slice, "cuts at a place that is tied to the old size");
      if (range.step < 0 || end < old || end >= kOpenEnd) continue;
      range.end = INT64_MAX;
      changes = true;
    }
    if (!changes) return;
    const auto isFixed = [](const SliceRange& range) {
      return range.start.isConstant() && range.end.isConstant();
    };
    if (!std::ranges::all_of(*ranges, isFixed))
      refuseNode(slice, "has bounds that are not known until the model runs");
    replaceResult(slice, sliceByRanges(builder_, x, *ranges));
  }

  /// Exporters write a global pool over a fixed picture as a window that covers it.
  void repairPool(Node& pool) {
    const Dims& old = *sizes_.oldShapeOf(*pool.input(0));
    const Dims* result = sizes_.oldShapeOf(*pool.output());
    const auto window = windowOf(pool);
    if (!window || result == nullptr || old.size() != window->rank() + kFirstSpatialAxis ||
        !std::ranges::equal(window->kernel, std::span(old).subspan(kFirstSpatialAxis)) ||
        product(std::span(*result).subspan(kFirstSpatialAxis)) != 1 || pool.outputCount() > 1 ||
        window->isPadded()) {
      return;
    }
    replaceResult(pool,
                  builder_.create(pool.is(Op::MaxPool) ? Op::GlobalMaxPool : Op::GlobalAveragePool,
                                  {pool.input(0)}));
  }

  void declareOutput(size_t index) {
    const Value& output = *model_.graph().output(index);
    OutputInfo& info = model_.graph().outputInfo(index);
    std::optional<Dims>& declared = info.declared.type.shape;
    if (!declared || !dependents_.contains(&output)) return;
    for (size_t axis = 0; axis < declared->size(); ++axis) {
      const Dim size = asDeclared(dimensionOf(&output, axis));
      if (size.isConstant() || !(*declared)[axis].isConstant()) continue;
      (*declared)[axis] =
          size.name().empty() ? model_.dims().symbol(fmt::format("{}_{}", info.name, axis)) : size;
    }
  }

  Model& model_;
  std::vector<std::string>& notes_;
  Builder builder_;
  PictureSizes sizes_;
  /// For each freed axis, another size that the model should take.
  std::vector<double> largerSizes_;
  /// The sizes of the values before the node at hand.
  InputDimensions sources_;
  /// What is computed from the picture, or from its shape.
  absl::flat_hash_set<const Value*> dependents_;
};

}  // namespace

bool isPictureAxis(const Value& input, size_t axis) {
  absl::flat_hash_map<const Value*, size_t> places{{&input, axis}};
  for (const Node& node : input.graph()->nodes()) {
    for (const Use& use : node.operands()) {
      const auto place = places.find(use.value());
      if (place == places.end() || node.output() == nullptr) continue;
      const size_t own = place->second;
      const std::optional<AxisMap> axes = resizableAxes(node, use.index());
      if (axes && (*axes)[own] != kNoAxis) {
        places.try_emplace(node.output(), (*axes)[own]);
      } else if (takesChannelsFirst(node) || flowOf(node.op()) == Flow::Resize) {
        if (use.index() == 0 && own >= (takesChannelsFirst(node) ? kFirstSpatialAxis : 1))
          return true;
      } else if (own > 0 && (node.is(Op::Pad) || node.is(Op::Slice) || node.is(Op::Concat))) {
        places.try_emplace(node.output(), own);
      }
    }
  }
  return false;
}

void freePictureAxes(Model& model, std::span<const PictureAxis> axes,
                     std::vector<std::string>& notes) {
  PictureRepairer(model, notes).run(axes);
}

}  // namespace onnxopt::surgery
