#include "passes/padding/real_tokens.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>

#include "ir/clone.h"
#include "ir/ops/operands.h"
#include "ir/shape/inference.h"
#include "ir/structure.h"
#include "ir/support/error.h"
#include "ir/support/suggest.h"
#include "passes/framework/pass.h"
#include "passes/measure/input_roles.h"
#include "passes/padding/embedding.h"
#include "passes/padding/token_layout.h"

namespace onnxopt::padding {
namespace {

constexpr std::string_view kProbeOutput = "onnxopt.real_tokens";

Value* castIfNeeded(Builder& builder, Value* x, DType to) {
  return x->dtype() == to ? x : builder.cast(x, to);
}

/// How the elements of a mask line up with the ids.
enum class MaskOrder : uint8_t { Same, Transposed, Unknown };

/// The names of the dimensions tell in which order the user gives the batch and the sequence.
Dims declaredShapeOf(const Value& value) {
  Dims shape = value.type.shape.value_or(Dims(1));
  std::ranges::transform(shape, shape.begin(), asDeclared);
  return shape;
}

MaskOrder orderOf(const Value& mask, const Value& ids) {
  const Value* given = beforeReshaping(&ids);
  const Dims own = declaredShapeOf(mask);
  const bool isSame = own == declaredShapeOf(*given) || own == declaredShapeOf(ids);
  const bool isMirrored = own.size() == 2 && Dims{own[1], own[0]} == declaredShapeOf(*given);
  if (isMirrored && (!isSame || given->producerIf(Op::Transpose) != nullptr)) {
    return MaskOrder::Transposed;
  }
  // Where shapes prove nothing, the mask goes with the ids as the caller gives them. It says
  // nothing about ids that the model has cut, joined or rearranged.
  const auto isLikeGiven = [&](const Value* input) {
    return input == given || sameShape(input, given);
  };
  return isSame || std::ranges::any_of(mask.graph()->inputs(), isLikeGiven) ? MaskOrder::Same
                                                                            : MaskOrder::Unknown;
}

bool mayHaveOneForEach(const Value& mask, const Value& ids) {
  return mask.shape() == nullptr || ids.shape() == nullptr || mask.rank() == ids.rank() ||
         product(*mask.shape()) == product(*ids.shape());
}

/// A decoder's mask covers its cache first, and then the tokens that are embedded.
Value* lastColumns(Builder& builder, Value* mask, Value* ids) {
  Value* covered = builder.dimensions(mask, 1, 2);
  Value* start = builder.create(Op::Sub, {covered, builder.dimensions(ids, 1, 2)});
  return builder.create(
      Op::Slice,
      {mask, start, builder.list({std::numeric_limits<int64_t>::max()}), builder.list({1})});
}

/// Erases all that the outputs do not need, pinned nodes and inputs included.
void eraseUnneeded(Model& model) {
  Graph& graph = model.graph();
  for (Node* next = graph.lastNode(); next != nullptr;) {
    Node& node = *std::exchange(next, next->previous());
    if (node.isUnused()) graph.eraseNode(node);
  }
  eraseDeadCode(model);
  std::vector<Value*> unread;
  std::ranges::copy_if(graph.inputs(), std::back_inserter(unread), &Value::isUnused);
  graph.eraseInputs(unread);
}

}  // namespace

Value* findInput(const Model& model, const std::string& name) {
  const auto inputs = model.graph().inputs();
  const auto found = std::ranges::find(inputs, name, &Value::name);
  return found != inputs.end() ? *found : nullptr;
}

PaddingSource resolveSource(const Node& embedding, PaddingSource stated,
                            const PaddingOptions& options, PassReport& report) {
  if (!options.mask.empty()) {
    const std::string problem = problemWithMask(embedding, options.mask);
    if (!problem.empty()) throw UsageError("--padding-mask: " + problem);
    stated.mask = options.mask;
  }
  if (!stated.padId) stated.padId = padIdOf(embedding);
  if (!options.padId || stated.padId == options.padId) return stated;
  if (stated.padId) {
    report.warnings.push_back(
        fmt::format("the model gives {} the pad id {}, so --pad-id {} is ignored",
                    describeEmbedding(embedding), *stated.padId, *options.padId));
    return stated;
  }
  const std::optional<int64_t> rows = dimensionOf(embedding.input(0), 0).constant();
  if (rows && !normalizeAxis(*options.padId, *rows)) {
    throw UsageError(fmt::format("--pad-id {} is not among the {} rows of {}", *options.padId,
                                 *rows, describeEmbedding(embedding)));
  }
  stated.padId = options.padId;
  return stated;
}

std::string problemWithMask(const Node& embedding, const std::string& mask) {
  const Value* input = findInput(embedding.model(), mask);
  if (input == nullptr) {
    std::vector<std::string> names;
    for (const Value* other : embedding.model().graph().inputs()) names.push_back(other->name);
    return fmt::format("the model has no input {}{}", quote(mask), suggestion(mask, names));
  }
  const Value* ids = embedding.input(kIdsOperand);
  const bool mayFit =
      mayHaveOneForEach(*input, *ids) || mayHaveOneForEach(*input, *beforeReshaping(ids));
  if (!isNumeric(input->dtype()) || !mayFit) {
    return fmt::format("input {} is {}, but a mask has one number for each id", quote(mask),
                       printable(toString(input->type)));
  }
  if (orderOf(*input, *ids) != MaskOrder::Unknown) return {};
  return fmt::format(
      "the model cuts or rearranges its ids, so input {} may not line up with them; use --pad-id",
      quote(mask));
}

Value* buildRealTokens(Builder& builder, Value* ids, const PaddingSource& source) {
  if (source.mask.empty()) {
    Value* padId = builder.constant(Tensor::fromInts(DType::Int64, {}, Ints{*source.padId}));
    Value* isPad = builder.create(Op::Equal, {castIfNeeded(builder, ids, DType::Int64), padId});
    Value* real = builder.create(Op::Not, {isPad});
    if (!source.confirmingMask) return real;
    return builder.create(Op::Or, {real, buildConfirmedTokens(builder, source)});
  }
  Value* input = findInput(builder.model(), source.mask);
  Value* mask = castIfNeeded(builder, input, DType::Bool);
  if (orderOf(*input, *ids) == MaskOrder::Transposed) mask = builder.transpose(mask, {1, 0});
  // One row of the mask may serve the whole batch.
  if (sameShape(mask, ids))
    return builder.create(Op::Expand, {mask, builder.create(Op::Shape, {ids})});
  const bool mayCoverCache =
      mask->rank() == 2 && ids->rank() == 2 && !sameShape(mask, beforeReshaping(ids));
  if (mayCoverCache && builder.opset() >= 10) mask = lastColumns(builder, mask, ids);
  return builder.create(Op::Reshape, {mask, builder.create(Op::Shape, {ids})});
}

Value* buildConfirmedTokens(Builder& builder, const PaddingSource& source) {
  Value* input = findInput(builder.model(), source.confirmingMask->name);
  Value* mask = castIfNeeded(builder, input, DType::Bool);
  return source.confirmingMask->isInverted ? builder.create(Op::Not, {mask}) : mask;
}

bool linesUp(const Value& input, const Value& ids) {
  return sameShape(&input, &ids) && orderOf(input, ids) == MaskOrder::Same;
}

PaddingIndicators findIndicators(const Node& embedding, const PaddingSource& source) {
  const Value* ids = embedding.input(kIdsOperand);
  const ConfirmingMask mask = source.confirmingMask.value_or(ConfirmingMask{source.mask});
  PaddingIndicators indicators;
  const Value* input = findInput(embedding.model(), mask.name);
  if (input != nullptr && linesUp(*input, *ids)) {
    indicators.push_back({input, mask.isInverted ? 1 : 0, true, !isFloat(input->dtype())});
  }
  for (const Value* same : {ids, beforeReshaping(ids)}) {
    if (source.mask.empty() && sameShape(same, ids) && isInteger(same->dtype())) {
      indicators.push_back({same, *source.padId, /*decides=*/!source.confirmingMask});
    }
  }
  return indicators;
}

PaddingProbe::PaddingProbe(const Node& embedding, const PaddingSource& source,
                           measure::Runner runner)
    : runner_(std::move(runner)) {
  // It runs in an instant, in the midst of tasks that show their own progress.
  runner_.progress = {};
  // An output is the one handle on a value that survives copying.
  Graph& original = embedding.graph();
  original.addOutput(embedding.input(kIdsOperand), {});
  model_ = cloneModel(original.model());
  original.eraseOutput(original.outputCount() - 1);

  Graph& graph = model_->graph();
  removePaddingMarkers(*model_);
  lowerEmbeddings(*model_);
  inferTypes(*model_);
  Builder builder(graph);
  Value* real = buildRealTokens(builder, graph.output(graph.outputCount() - 1), source);
  while (graph.outputCount() > 0) graph.eraseOutput(graph.outputCount() - 1);
  graph.addOutput(real, {std::string(kProbeOutput), {.type = {DType::Bool}}});
  eraseUnneeded(*model_);
}

PaddingProbe::~PaddingProbe() = default;

TensorPtr PaddingProbe::run(const NamedTensors& feed) const {
  if (session_ == nullptr) {
    // NOLINTNEXTLINE(modernize-make-unique): a session cannot be moved.
    session_.reset(new IsolatedSession(runner_.load("finding the padding", *model_)));
  }
  return session_->run(feed).at(std::string(kProbeOutput));
}

}  // namespace onnxopt::padding
