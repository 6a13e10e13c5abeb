#include "passes/early_exit/live_rows.h"

#include <algorithm>

#include "ir/model.h"
#include "ir/ops/operands.h"
#include "ir/shape/contents.h"
#include "passes/consumers/consumer_faults.h"

namespace onnxopt::early_exit {
namespace {

/// What the readers of a node need of its results.
struct RowDemand {
  /// Set by the readers that need only the rows, along `rows`, for which `unless` does not hold.
  std::optional<AxisPart> rows = {};
  ConditionId unless = kNever;
  bool isGated = false;
  /// A reader that needs all rows.
  const Node* readerOfAll = nullptr;
};

class LiveRowFinder {
 public:
  LiveRowFinder(const Analysis& analysis, const Placeholders& placeholders, const Guards& guards)
      : flow_(analysis.flow),
        choices_(analysis.choices),
        placeholders_(placeholders),
        guards_(guards.of),
        demands_(flow_.size()),
        chains_(choices_.tree().size(), kNever) {
    for (ConditionId id = 1; id < chains_.size(); ++id) chains_[id] = chainOf(id);
  }

  LiveRows run() && {
    found_.cuts.resize(flow_.size());
    const Node& outputs = flow_.graph().returnNode();
    for (const Use& output : outputs.operands()) needAll(output.value(), outputs);
    for (Step step = flow_.size(); step-- > 0;) {
      if (guards_[step] != kNever && hasComputableResult(flow_.node(step))) continue;
      found_.cuts[step] = cutOf(step);
      if (!found_.cuts[step]) noteObstacle(step);
      for (size_t i = 0; i < flow_.reads(step).size(); ++i) visitRead(step, i);
    }
    return std::move(found_);
  }

 private:
  /// The first of the conditions that imply `id` row by row, as in `done = Or(done, sure)`. kNever
  /// unless `id` has one flag for each row.
  ConditionId chainOf(ConditionId id) const {
    const Value* root = choices_.condition(id).root;
    if (!vectorAxisOf(*root)) return kNever;
    const ConditionId parent = choices_.tree().parentOf(id);
    if (chains_[parent] == kNever) return id;
    const Choice& link = choices_.at(*flow_.producerOf(root)).front();
    return link.isRowForRow && rowsOf(parent) == rowsOf(id) ? chains_[parent] : id;
  }

  Dim rowsOf(ConditionId id) const { return rowCountOf(choices_.condition(id)); }

  /// A Shape that can be answered without its operand.
  bool hasComputableResult(const Node& node) const {
    const std::optional<Dims> dims = node.is(Op::Shape) ? dimensionsReadBy(node) : std::nullopt;
    return dims && placeholders_.followFromInputs(*dims);
  }

  std::optional<RowCut> cutOf(Step step) const {
    const RowDemand& demand = demands_[step];
    const ConditionId guard = guards_[step];
    if (!demand.rows || demand.readerOfAll != nullptr || chains_[guard] != chains_[demand.unless] ||
        !choices_.tree().implies(guard, demand.unless)) {
      return std::nullopt;
    }
    const Node& node = flow_.node(step);
    const std::optional<PartDemand> operands = demandOnPart(node, *demand.rows, rowsOf(guard));
    if (!operands || !canRebuildShape(node, *demand.rows, rowsOf(guard))) return std::nullopt;
    const auto canGatherOperand = [&](const OperandPart& each) {
      const Value& operand = *node.input(each.operand);
      return each.mayBroadcast ? isMovable(operand.dtype())
                               : canGather(operand, each.part, rowsOf(guard));
    };
    const auto canGatherResult = [&](const Value* result) {
      return result == nullptr || canGather(*result, *demand.rows, rowsOf(guard));
    };
    if (!std::ranges::all_of(*operands, canGatherOperand) ||
        !std::ranges::all_of(node.outputs(), canGatherResult)) {
      return std::nullopt;
    }
    return RowCut{*demand.rows, *operands, demand.isGated};
  }

  bool canGather(const Value& value, const AxisPart& part, Dim rows) const {
    const Dim size = dimensionOf(&value, static_cast<int64_t>(part.axis));
    return isMovable(value.dtype()) &&
           placeholders_.followFromInputs(Dims{part.step, exactDiv(size, part.step * rows)});
  }

  bool canRebuildShape(const Node& node, const AxisPart& part, Dim rows) const {
    if (!hasShapeOperand(node.op())) return true;
    Dims perRow = *node.output()->shape();
    perRow[part.axis] = exactDiv(perRow[part.axis], rows);
    return placeholders_.followFromInputs(perRow);
  }

  void noteObstacle(Step step) {
    const RowDemand& demand = demands_[step];
    const Node& node = flow_.node(step);
    const bool isLoss = demand.rows && chains_[guards_[step]] == chains_[demand.unless] &&
                        flow_.isLearned(node.output());
    if (!isLoss || found_.obstacle != nullptr) return;
    found_.obstacle = demand.readerOfAll != nullptr ? demand.readerOfAll : &node;
  }

  void visitRead(Step step, size_t input) {
    const Node& node = flow_.node(step);
    const Value* value = flow_.reads(step)[input];
    const std::optional<Step> producer = flow_.producerOf(value);
    if (!producer) return;
    if (const std::optional<RowCut>& cut = found_.cuts[step]) {
      const auto own = std::ranges::find(cut->operands, input, &OperandPart::operand);
      if (own == cut->operands.end() || own->mayBroadcast) return needAll(value, node);
      return needRows(*producer, own->part, guards_[step], node);
    }
    // Within one branch, a value that was cut would not get its other rows back.
    const Choice* choice = choices_.ignoring(step, input);
    const bool ignoresRows = choice != nullptr && choice->isRowForRow &&
                             chains_[choice->condition] != kNever &&
                             guards_[*producer] != guards_[step];
    if (!ignoresRows) return needAll(value, node);
    const Value& selector = *node.input(choice->selector);
    const int64_t fromEnd = *vectorAxisOf(selector) - std::ssize(*selector.shape());
    if (dimensionOf(value, fromEnd) != rowsOf(choice->condition)) return needAll(value, node);
    needRows(*producer, {static_cast<size_t>(fromEnd + std::ssize(*value->shape()))},
             choice->condition, node);
    demands_[*producer].isGated |= node.is(Op::Mul) && isFloat(value->dtype());
  }

  void needAll(const Value* value, const Node& reader) {
    if (const auto producer = flow_.producerOf(value)) demands_[*producer].readerOfAll = &reader;
  }

  void needRows(Step producer, const AxisPart& rows, ConditionId unless, const Node& reader) {
    RowDemand& demand = demands_[producer];
    if (!demand.rows) {
      demand.rows = rows;
      demand.unless = unless;
    } else if (isSamePart(*demand.rows, rows) && chains_[demand.unless] == chains_[unless]) {
      demand.unless = choices_.tree().commonAncestor(demand.unless, unless);
    } else {
      demand.readerOfAll = &reader;
    }
  }

  const DataFlow& flow_;
  const Choices& choices_;
  const Placeholders& placeholders_;
  const std::vector<ConditionId>& guards_;
  std::vector<RowDemand> demands_;
  /// What chainOf gives for each condition.
  std::vector<ConditionId> chains_;
  LiveRows found_;
};

}  // namespace

LiveRows findLiveRows(const Analysis& analysis, const Placeholders& placeholders,
                      const Guards& guards) {
  return LiveRowFinder(analysis, placeholders, guards).run();
}

Dim rowCountOf(const Condition& condition) { return product(*condition.root->shape()); }

}  // namespace onnxopt::early_exit
