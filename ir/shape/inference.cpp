#include "ir/shape/inference.h"

#include <algorithm>

#include "ir/ops/operands.h"
#include "ir/ops/redefinitions.h"
#include "ir/ops/training_ops.h"
#include "ir/shape/contents.h"
#include "ir/shape/contrib_shapes.h"
#include "ir/shape/input_shapes.h"
#include "ir/shape/native_shapes.h"
#include "ir/shape/requirements.h"
#include "ir/shape/schema_inference.h"

namespace onnxopt {
namespace {

/// How often a sweep may start over at once because it learned a fact about the inputs' dimensions,
/// and how often after that on reaching the end.
constexpr int kMostRestarts = 10;
constexpr int kMostRepeats = 2;
/// Settling a loop's shapes walks its body repeatedly, which would be exponential in the nesting.
constexpr int kDeepestSettledLoop = 2;
/// Keeps the work per node bounded in a graph that adds an axis at every step.
constexpr size_t kHighestRank = 32;
constexpr size_t kMostVouchingOperands = 64;

/// What is true of a value that has one type or the other.
Type join(const Type& a, const Type& b) {
  Type type = a.isKnown() ? a : b;
  // A branch may return a tensor where the other returns an optional one.
  if (b.composite != nullptr && a.composite == nullptr) type = b;
  if (!a.shape || !b.shape || a.shape->size() != b.shape->size()) {
    type.shape.reset();
    return type;
  }
  type.shape.emplace();
  std::ranges::transform(*a.shape, *b.shape, std::back_inserter(*type.shape),
                         [](Dim x, Dim y) { return x == y ? x : Dim(); });
  return type;
}

Type withoutShape(const Type& type) { return {.dtype = type.dtype, .composite = type.composite}; }

/// The type of one iteration's `element`, stacked along `axis` over `count` iterations.
Type stacked(const Type& element, int64_t axis, Dim count) {
  Type type = element;
  const auto position = type.shape ? normalizeAxis(axis, type.shape->size() + 1) : std::nullopt;
  if (!position) return withoutShape(type);
  // Any other symbol may have a different value on each iteration.
  std::ranges::replace_if(*type.shape, [](Dim dim) { return !dim.isNamed(); }, Dim());
  type.shape->insert(type.shape->begin() + *position, count);
  return type;
}

int64_t scanAxis(const Node& scan, std::string_view name, size_t index) {
  const auto* axes = scan.attribute<Ints>(name);
  return axes != nullptr && index < axes->size() ? (*axes)[index] : 0;
}

/// How many of a Scan's inputs are state, or nothing for the form of opset 8.
std::optional<size_t> stateCountOf(const Node& scan) {
  const int64_t count = std::ssize(scan.operands()) - scan.intAttribute("num_scan_inputs", 0);
  const Graph& body = *scan.subgraph("body");
  const bool fits =
      count >= 0 && count < std::ssize(scan.operands()) &&
      body.inputs().size() == scan.inputCount() && body.outputCount() >= scan.outputCount() &&
      std::ranges::all_of(scan.operands(), [](const Use& use) { return use.value() != nullptr; });
  return fits && scan.model().opset() >= 9 ? std::optional<size_t>(count) : std::nullopt;
}

void inferIfOutputs(const Node& node, OutputTypes& outputs) {
  const Graph& yes = *node.subgraph("then_branch");
  const Graph& no = *node.subgraph("else_branch");
  const std::optional<int64_t> condition = intOf(node.input(0));
  for (size_t i = 0; i < outputs.size(); ++i) {
    outputs[i] = join(yes.output(i)->type, no.output(i)->type);
    if (condition && outputs[i].isTensor())
      outputs[i].shape = (*condition != 0 ? yes : no).output(i)->type.shape;
  }
}

void inferLoopOutputs(const Node& node, OutputTypes& outputs) {
  const Graph& body = *node.subgraph("body");
  // Without a single trip, the runtime has to make up the shape of what it stacks.
  const auto trips = contentsOf(node.input(0));
  const bool runs =
      (node.input(0) == nullptr || (trips && trips->size() == 1 && trips->front().isPositive())) &&
      (node.input(1) == nullptr || intOf(node.input(1)) == 1);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Type& last = body.output(i + 1)->type;
    if (const Value* initial = node.input(i + 2)) {
      outputs[i] = join(last, initial->type);
      if (initial->type.composite != last.composite) outputs[i] = withoutShape(last);
    } else {
      outputs[i] = runs ? stacked(last, 0, Dim()) : withoutShape(last);
    }
  }
}

bool inferScanOutputs(const Node& node, OutputTypes& outputs) {
  const auto stateCount = stateCountOf(node);
  if (!stateCount) return false;
  const Dim length = dimensionOf(node.input(*stateCount), scanAxis(node, "scan_input_axes", 0));
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Type& last = node.subgraph("body")->output(i)->type;
    outputs[i] = i < *stateCount
                     ? join(node.input(i)->type, last)
                     : stacked(last, scanAxis(node, "scan_output_axes", i - *stateCount), length);
  }
  return true;
}

bool inferTrainingOperator(const Node& node, OutputTypes& outputs) {
  if (isPaddingMarker(node)) {
    outputs.back() = node.input(0)->type;
    return true;
  }
  if (!isAtenEmbedding(node) || !node.input(1)->rank()) return false;
  outputs[0] = {node.input(0)->dtype(), *node.input(1)->shape()};
  outputs[0].shape->push_back(dimensionOf(node.input(0), 1));
  return true;
}

/// Returns false for an operator that we cannot infer. A node that needs a definition newer than
/// our schemas becomes opaque here, since telling that takes the types of its operands.
bool inferOutputs(Node& node, OutputTypes& outputs) {
  if (const int64_t opset = node.model().opset();
      opset > kNewestSchemaOpset && firstOpset(node.op()) <= kNewestSchemaOpset &&
      isRedefinedBetween(node, opset, kNewestSchemaOpset)) {
    node.makeOpaque();
  }
  if (node.is(Op::Opaque) && !node.isPinned() && isStandard(node.opName().op)) return false;
  if (node.is(Op::Opaque) && inferTrainingOperator(node, outputs)) return true;
  if (isContrib(node.opName().op)) return inferContrib(node, outputs);
  if (!node.hasSubgraphs()) {
    return (node.model().opset() >= 7 && inferNatively(node, outputs)) ||
           inferBySchema(node, outputs);
  }
  switch (node.opName().op) {
    case Op::If:
      inferIfOutputs(node, outputs);
      return true;
    case Op::Loop:
      inferLoopOutputs(node, outputs);
      return true;
    case Op::Scan:
      return inferScanOutputs(node, outputs);
    default:
      return false;
  }
}

/// Gives `value` its type, with a symbol of its own for each dimension that is not known.
void assignType(Value& value, Type type, DimTable& dims) {
  if (!type.isKnown() && value.declared != nullptr) {
    type.dtype = value.declared->type.dtype;
    type.composite = value.declared->type.composite;
  }
  if (type.shape && (type.shape->size() > kHighestRank || type.composite != nullptr))
    type.shape.reset();
  if (type.shape) {
    for (Dim& dim : *type.shape) {
      if (!dim.isKnown() || (dim.isConstant() && dim.offset() < 0)) dim = dims.freshDimension();
    }
  }
  value.type = std::move(type);
  value.contents.reset();
}

void assignContents(Node& node, size_t index) {
  if (!isStandard(node.op()) || node.model().opset() < 7) return;
  if (auto contents = inferContents(node, index)) {
    node.output(index)->contents = std::make_unique<const Dims>(std::move(*contents));
  }
}

/// One walk over the model that forgets all earlier results.
class Sweep {
 public:
  explicit Sweep(Model& model) : model_(model), dims_(model.dims()) {}

  void run() {
    for (int restarts = 0; restarts <= kMostRestarts + kMostRepeats; ++restarts) {
      if (!inferMainGraph(/*stopsAtNews=*/restarts < kMostRestarts)) break;
    }
  }

 private:
  /// Returns whether it learned a fact that the types before it do not reflect.
  bool inferMainGraph(bool stopsAtNews) {
    assignInputTypes(model_);
    for (Value* input : model_.graph().inputs()) assignType(*input, input->type, dims_);
    bool learned = false;
    for (Node& node : model_.graph().nodes()) {
      inferNode(node);
      // A node of the main graph runs every time, so what it needs holds for the whole model.
      learned |= assumeSuccess(node);
      if (learned && stopsAtNews) break;
    }
    return learned;
  }

  void inferGraph(const Graph& graph) {
    for (Node& node : graph.nodes()) inferNode(node);
  }

  void inferNode(Node& node) {
    if (node.hasSubgraphs()) inferSubgraphs(node);
    OutputTypes outputs(node.outputCount());
    const bool inferred = inferOutputs(node, outputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      Value* output = node.output(i);
      if (output == nullptr) continue;
      assignType(*output, inferred ? std::move(outputs[i]) : believedType(node, *output), dims_);
      assignContents(node, i);
    }
  }

  /// The annotation of an output of `node`, less the sizes that may be stale: people change the
  /// inputs of a model and leave the rest. A size of an operand that the annotation lacks may be
  /// such a change, and any of its numbers may be what that size was before. Names prove nothing.
  static Type believedType(const Node& node, const Value& value) {
    if (value.declared == nullptr) return {};
    Type type = value.declared->type;
    if (!type.shape || type.shape->size() > kHighestRank) return withoutShape(type);
    const auto isAccountedFor = [&](const Use& use) {
      const Value* operand = use.value();
      if (operand == nullptr || operand->isConstant()) return true;
      if (operand->shape() == nullptr) return false;
      Dims shape = *operand->shape();
      std::ranges::transform(shape, shape.begin(), asDeclared);
      return std::ranges::all_of(shape, [&](Dim dim) {
        return std::ranges::count(shape, dim) <= std::ranges::count(*type.shape, dim);
      });
    };
    const bool isCurrent = node.inputCount() <= kMostVouchingOperands &&
                           std::ranges::all_of(node.operands(), isAccountedFor);
    const auto isDoubtful = [&](Dim dim) { return !dim.isConstant() || !isCurrent; };
    std::ranges::replace_if(*type.shape, isDoubtful, Dim());
    return type;
  }

  void inferSubgraphs(const Node& node) {
    for (const Graph* subgraph : node.subgraphs()) {
      for (Value* input : subgraph->inputs()) assignType(*input, {}, dims_);
    }
    if (node.opName().op == Op::Loop) return settleLoop(node);
    if (node.opName().op == Op::Scan) assignScanInputs(node);
    for (const Graph* subgraph : node.subgraphs()) inferGraph(*subgraph);
  }

  void assignScanInputs(const Node& scan) {
    const auto stateCount = stateCountOf(scan);
    for (size_t i = 0; stateCount && i < scan.inputCount(); ++i) {
      Type type = scan.input(i)->type;
      if (i >= *stateCount && type.shape) {
        const auto axis =
            normalizeAxis(scanAxis(scan, "scan_input_axes", i - *stateCount), type.shape->size());
        if (!axis) continue;
        type.shape->erase(type.shape->begin() + *axis);
      }
      assignType(*scan.subgraph("body")->inputs()[i], std::move(type), dims_);
    }
  }

  /// Supposes that the carried values keep their initial shapes, and gives up each dimension that
  /// the body changes until the supposition holds.
  void settleLoop(const Node& loop) {
    const Graph& body = *loop.subgraph("body");
    // ONNX Runtime gives the counter and the condition the rank that the body declares.
    for (Value* control : body.inputs().first(2)) {
      const bool declared = control->declared != nullptr && control->declared->type.shape;
      if (declared && product(*control->declared->type.shape) == 1)
        control->type = control->declared->type;
    }
    std::vector<Type> carried;
    for (size_t i = 2; i < loop.inputCount(); ++i) {
      const bool plain =
          loop.input(i)->type.isTensor() && body.inputs()[i]->type.composite == nullptr;
      carried.push_back(plain ? loop.input(i)->type : Type());
    }
    constexpr int kMostAttempts = 3;
    const int attempts = ++loopDepth_ > kDeepestSettledLoop ? 0 : kMostAttempts;
    for (int attempt = 0;; ++attempt) {
      for (size_t i = 0; i < carried.size(); ++i) {
        if (attempt == attempts) carried[i].shape.reset();
        assignType(*body.inputs()[i + 2], carried[i], dims_);
      }
      inferGraph(body);
      if (!widen(carried, body)) break;
    }
    --loopDepth_;
  }

  static bool widen(std::vector<Type>& carried, const Graph& body) {
    const auto knownCount = [](const Type& type) {
      return type.shape ? 1 + std::ranges::count_if(*type.shape, &Dim::isKnown) : 0;
    };
    bool widened = false;
    for (size_t i = 0; i < carried.size(); ++i) {
      const auto before = knownCount(carried[i]);
      carried[i].shape = join(carried[i], body.output(i + 1)->type).shape;
      widened |= knownCount(carried[i]) != before;
    }
    return widened;
  }

  Model& model_;
  DimTable& dims_;
  int loopDepth_ = 0;
};

/// Updates `known` from a later derivation. Returns whether that changed it.
bool refineDims(Dims& known, const Dims& derived) {
  bool changed = false;
  for (size_t i = 0; i < std::min(known.size(), derived.size()); ++i) {
    if (known[i].isConstant() || known[i] == derived[i] || !derived[i].isKnown()) continue;
    if (derived[i].upperBound() < 0 && known[i].isNonNegative()) continue;
    known[i] = derived[i];
    changed = true;
  }
  return changed;
}

bool refineType(Value& value, Type derived, DimTable& dims) {
  if (value.type.shape && value.type.isKnown()) {
    return derived.shape && derived.shape->size() == value.type.shape->size() &&
           refineDims(*value.type.shape, *derived.shape);
  }
  const bool gainsShape =
      derived.shape && !value.type.shape && derived.shape->size() <= kHighestRank;
  if (!gainsShape && (value.type.isKnown() || !derived.isKnown())) return false;
  if (!derived.isKnown()) derived.dtype = value.dtype();
  assignType(value, std::move(derived), dims);
  return true;
}

bool refineContents(Node& node, size_t index) {
  std::unique_ptr<const Dims>& contents = node.output(index)->contents;
  const std::unique_ptr<const Dims> earlier = std::exchange(contents, nullptr);
  assignContents(node, index);
  if (earlier == nullptr) return contents != nullptr;
  Dims merged = *earlier;
  const bool changed = contents != nullptr && refineDims(merged, *contents);
  contents = std::make_unique<const Dims>(std::move(merged));
  return changed;
}

/// A derived type as a declaration. It has a name only where that is the user's, and true.
Type declarable(Type type) {
  const auto nameless = [](Dim dim) {
    return !dim.isConstant() && (dim.name().empty() || asDeclared(dim) != dim);
  };
  if (type.shape) std::ranges::replace_if(*type.shape, nameless, Dim());
  return type;
}

bool contradicts(const Type& declared, const Type& derived) {
  const auto compatible = [](Dim a, Dim b) { return !a.isConstant() || !b.isConstant() || a == b; };
  return declared.shape && derived.shape &&
         !std::ranges::equal(*declared.shape, *derived.shape, compatible);
}

void refineDeclaration(Type& declared, const Type& derived) {
  if (!derived.shape) return;
  if (!declared.shape || declared.shape->size() != derived.shape->size())
    declared.shape = declarable(derived).shape;
  for (size_t i = 0; i < derived.shape->size(); ++i) {
    if ((*derived.shape)[i].isConstant()) (*declared.shape)[i] = (*derived.shape)[i];
  }
}

}  // namespace

void inferTypes(Model& model) { Sweep(model).run(); }

bool refineTypes(Node& node) {
  OutputTypes outputs(node.outputCount());
  if (!inferOutputs(node, outputs)) return false;
  bool learned = false;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (node.output(i) == nullptr) continue;
    learned |= refineType(*node.output(i), std::move(outputs[i]), node.model().dims());
    learned |= refineContents(node, i);
  }
  return learned;
}

void refineDeclaredOutputs(Model& model) {
  forEachGraph(model.graph(), [&](Graph& graph) {
    for (const Value* input : graph.inputs()) {
      if (input->declared != nullptr && contradicts(input->declared->type, input->type)) {
        refineDeclaration(input->declared->type, input->type);
      }
    }
    for (size_t i = 0; i < graph.outputCount(); ++i) {
      Type& declared = graph.outputInfo(i).declared.type;
      const Type& derived = graph.output(i)->type;
      if (!declared.isKnown()) {
        declared = declarable(derived);
      } else if (declared.isTensor() &&
                 (&graph == &model.graph() || contradicts(declared, derived))) {
        // A subgraph's declarations are only corrected: they decide what a Loop gives after no
        // trips.
        refineDeclaration(declared, derived);
      }
    }
  });
}

}  // namespace onnxopt
