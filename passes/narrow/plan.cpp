#include "passes/narrow/plan.h"

#include <algorithm>
#include <limits>

#include "ir/ops/axis_parts.h"
#include "ir/ops/flops.h"
#include "ir/ops/operands.h"
#include "passes/consumers/consumer_faults.h"
#include "passes/framework/match.h"

namespace onnxopt::narrow {
namespace {

/// Several layers of a transformer. Beyond them, the new cuts make plans of their own.
constexpr size_t kMostSteps = 256;

/// Runtimes fuse these with the node next to them, so no cut may come between.
bool convertsQuantized(const Node* node) {
  return node != nullptr && flowOf(node->op()) == Flow::Quantization;
}

double estimateElements(const Value* value) {
  double count = 1;
  for (const Dim dim : *value->shape())
    count *= dim.isKnown() ? dim.estimate(kAssumedDimension) : kAssumedDimension;
  return count;
}

}  // namespace

Plan::Plan(Value* wide, const Cut& cut, const InputDimensions& inputs)
    : cut_(cut), inputs_(&inputs), graph_(wide->graph()) {
  read({wide, {cut.axis()}, true});
  price_ = cut.leavesWork() ? kFlopsPerNode : 0;
  size_t bestSize = 0;
  for (size_t next = 0; next < pending_.size() && steps_.size() < kMostSteps; ++next) {
    std::optional<Step> step = stepFor(operands_[pending_[next]]);
    const std::optional<Reads> reads = step ? readsOf(*step) : std::nullopt;
    if (!reads) continue;
    join(std::move(*step), *reads);
    if (const double gain = steps_.back().saving - steps_.back().price; gain > gain_) {
      gain_ = gain;
      bestSize = steps_.size();
    }
  }
  steps_.erase(steps_.begin() + bestSize, steps_.end());
}

/// Adds a read to the frontier, and returns the operand's index.
size_t Plan::read(const Operand& operand) {
  const auto [entry, isNew] = operandIndices_.try_emplace(
      std::tuple(operand.value, operand.part.axis, operand.part.step), operands_.size());
  if (isNew) {
    operands_.push_back(operand);
    price_ += priceOf(operand);
    if (!canCut(operand)) ++uncuttableCount_;
  }
  Operand& known = operands_[entry->second];
  ++known.reads;
  if (isReadOnlyCut(known)) pending_.push_back(entry->second);
  return entry->second;
}

/// A constant has its price too, since the cut of it may not fold.
double Plan::priceOf(const Operand& operand) const {
  return kFlopsPerNode + (cut_.keptShare() * estimateElements(operand.value));
}

bool Plan::canCut(const Operand& operand) const {
  return isMovable(operand.value->dtype()) && !convertsQuantized(operand.value->producer()) &&
         (!operand.hasExtent || cut_.fillsAxis(operand.value, operand.part) ||
          cut_.reachesInto(operand.value, operand.part));
}

bool Plan::isMovableShape(const Node& node) const {
  const auto dims = node.is(Op::Shape) ? contentsOf(node.output()) : std::nullopt;
  return dims && inputs_->covers(*dims);
}

bool Plan::isReadOnlyCut(const Operand& operand) const {
  const Value* value = operand.value;
  if (!operand.hasExtent || value->useCount() > kMostSiblings) return false;
  const auto shapes = std::ranges::count_if(
      value->uses(), [&](const Use& use) { return isMovableShape(use.user()); });
  return operand.reads + shapes == value->useCount();
}

/// The producer of `operand`, if nothing needs any of its results whole.
std::optional<Plan::Step> Plan::stepFor(const Operand& operand) const {
  const Node* node = operand.value->producer();
  if (node == nullptr || &node->graph() != graph_ || convertsQuantized(node) ||
      node->inputCount() + node->outputCount() > kMostSiblings) {
    return std::nullopt;
  }
  // Each result of a node may make it pending.
  if (node->outputCount() > 1 && std::ranges::count(steps_, node, &Step::node) > 0)
    return std::nullopt;
  Step step{node, operand.part};
  for (const Value* output : node->outputs()) {
    step.outputs.emplace_back();
    if (output == nullptr || output->isUnused()) continue;
    const auto found = operandIndices_.find(std::tuple(output, step.part.axis, step.part.step));
    if (found == operandIndices_.end() || !isReadOnlyCut(operands_[found->second]))
      return std::nullopt;
    step.outputs.back() = found->second;
  }
  return step;
}

/// The inputs to cut for `step`, by position. Absent if its node cannot work on less.
std::optional<Plan::Reads> Plan::readsOf(const Step& step) const {
  const Node& node = *step.node;
  const std::optional<PartDemand> demand = demandOnPart(node, step.part, cut_.extent());
  if (!demand) return std::nullopt;
  const Dim size = (*node.output()->shape())[step.part.axis];
  Reads reads;
  for (const OperandPart& each : *demand) {
    Value* value = node.input(each.operand);
    const bool hasExtent = isReshaping(node.op()) || (*value->shape())[each.part.axis] == size;
    if (!hasExtent && !cut_.fillsAxis(node.output(), step.part)) return std::nullopt;
    if (each.mayBroadcast && !cut_.takesAnEnd()) return std::nullopt;
    reads.emplace_back(each.operand, Operand{value, each.part, hasExtent});
  }
  if (!isReshaping(node.op()) && !node.is(Op::Expand)) return reads;
  const Resizing resizing = resizingOf(step, reads.empty() ? nullptr : &reads[0].second.part);
  const std::optional<Dims> sizes = sizesToList(Builder(*graph_), node, resizing);
  return sizes && inputs_->covers(*sizes) ? std::optional(reads) : std::nullopt;
}

/// For a reshape or an Expand, whose operand is cut along `operandPart` or stays whole.
Resizing Plan::resizingOf(const Step& step, const AxisPart* operandPart) const {
  const Value* x = step.node->input(0);
  return {.from = operandPart != nullptr ? cut_.shapeAfter(x, *operandPart) : *x->shape(),
          .to = cut_.shapeAfter(step.node->output(), step.part)};
}

void Plan::join(Step step, const Reads& reads) {
  saving_ += (1 - cut_.keptShare()) * estimateFlops(*step.node);
  for (const std::optional<size_t>& output : step.outputs) {
    if (!output) continue;
    price_ -= priceOf(operands_[*output]);
    if (!canCut(operands_[*output])) --uncuttableCount_;
  }
  step.inputs.resize(step.node->inputCount());
  for (const auto& [position, operand] : reads) step.inputs[position] = read(operand);
  step.saving = saving_;
  step.price = uncuttableCount_ == 0 ? price_ : std::numeric_limits<double>::infinity();
  steps_.push_back(std::move(step));
}

double Plan::gainUpTo(const Node* last, double share) const {
  const auto step = std::ranges::find(steps_, last, &Step::node);
  return step != steps_.end() ? (share * step->saving) - step->price : 0;
}

std::vector<const Node*> Plan::nodes() const {
  std::vector<const Node*> nodes(steps_.size());
  std::ranges::transform(steps_, nodes.begin(), &Step::node);
  return nodes;
}

std::vector<const Value*> Plan::cutConstants() const {
  std::vector<const Value*> constants;
  for (const Step& step : steps_) {
    for (const std::optional<size_t>& input : step.inputs) {
      if (input && operands_[*input].value->isConstant())
        constants.push_back(operands_[*input].value);
    }
  }
  return constants;
}

/// The results of `step` for `inputs`, which are cut.
Values Plan::rebuild(const Step& step, Values inputs, Builder& builder) const {
  const Node& node = *step.node;
  if (isReshaping(node.op()) || node.is(Op::Expand)) {
    const AxisPart* part = step.inputs[0] ? &operands_[*step.inputs[0]].part : nullptr;
    return {
        rebuildResized(builder, node, inputs[0], resizingOf(step, part),
                       [&](std::span<const Dim> dims) { return inputs_->build(builder, dims); })};
  }
  const std::span<Value* const> outputs = builder.createLike(node, inputs).outputs();
  return {outputs.begin(), outputs.end()};
}

Value* Plan::build(Rewriter& rewriter) const {
  std::vector<Value*> narrowed(operands_.size());
  const auto narrow = [&](size_t index) {
    if (narrowed[index] == nullptr)
      narrowed[index] = cut_.apply(rewriter, operands_[index].value, operands_[index].part);
    return narrowed[index];
  };
  for (auto step = steps_.rbegin(); step != steps_.rend(); ++step) {
    Values inputs = step->node->inputs();
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (step->inputs[i]) inputs[i] = narrow(*step->inputs[i]);
    }
    const Values outputs = rebuild(*step, std::move(inputs), rewriter);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (step->outputs[i]) narrowed[*step->outputs[i]] = outputs[i];
    }
  }
  return narrow(0);
}

void Plan::releaseShapes(Rewriter& rewriter) const {
  for (const Step& step : steps_) {
    for (const Value* output : step.node->outputs()) {
      if (output == nullptr) continue;
      for (const Use& use : output->uses()) {
        Node& shape = use.user();
        if (!isMovableShape(shape)) continue;
        rewriter.setInsertionPoint(shape.graph(), &shape);
        rewriter.replaceNode(shape, {inputs_->build(rewriter, *contentsOf(shape.output()))});
      }
    }
  }
}

}  // namespace onnxopt::narrow
