#include "passes/eval/interpreter.h"

#include <algorithm>

#include "ir/clone.h"
#include "ir/ops/flops.h"
#include "ir/ops/operands.h"
#include "ir/shape/inference.h"
#include "passes/eval/native.h"

namespace onnxopt {
namespace {

// The work allowed to one call of run: nodes executed, and bytes computed beyond a multiple of the
// constants that the nodes read.
constexpr uint64_t kMostSteps = 20'000;
constexpr uint64_t kSpareResultBytes = 256U << 20U;
constexpr uint64_t kBytesPerByteRead = 16;
/// A fold gets this much even when the model's budget is spent, which is enough for shape
/// arithmetic.
constexpr WorkBudget kAlwaysGranted{.steps = 300, .bytes = 64U << 10U};
/// Bytes are a poor measure of products and convolutions.
constexpr double kFlopsPerStep = 1e6;

bool isFinite(const TensorPtr& tensor) {
  if (tensor == nullptr || !isFloat(tensor->dtype())) return true;
  const Bytes bytes = *tensor->bytes();
  const auto none = [&]<typename T>(T exponent) {
    return std::ranges::none_of(bytes.as<T>(),
                                [&](T bits) { return (bits & exponent) == exponent; });
  };
  switch (tensor->dtype()) {
    case DType::Float16:
      return none(uint16_t{0x7c00});
    case DType::BFloat16:
      return none(uint16_t{0x7f80});
    case DType::Float:
      return none(uint32_t{0x7f800000});
    default:
      return none(uint64_t{0x7ff} << 52U);
  }
}

/// Runtimes without float16 kernels keep intermediate results as floats. Storing one that overflows
/// would bring in an infinity that they never saw.
bool overflowsHalf(const Tensors& inputs, const Tensors& outputs) {
  const auto overflowed = [](const TensorPtr& output) {
    return output != nullptr && output->dtype() == DType::Float16 && !isFinite(output);
  };
  return std::ranges::any_of(outputs, overflowed) && std::ranges::all_of(inputs, isFinite);
}

/// Then the runtime or our inference is wrong, and the node is better left alone.
bool contradictsInference(const TensorPtr& result, const Value* output) {
  if (result == nullptr || output == nullptr || !output->type.isTensor()) return false;
  const auto fits = [](int64_t size, Dim inferred) {
    return inferred.constant().value_or(size) == size;
  };
  return result->dtype() != output->dtype() ||
         (output->shape() != nullptr &&
          !std::ranges::equal(result->dims(), *output->shape(), fits));
}

/// The work of `node` on these operands, whose sizes inference may not have known.
double flopsOn(const Node& node, const Tensors& operands) {
  const auto isStatic = [](const Use& use) {
    return use.value() == nullptr || staticShapeOf(use.value());
  };
  if (std::ranges::all_of(node.operands(), isStatic) || isElementwise(node.op()) ||
      onlyCopies(node.op()))
    return estimateFlops(node);
  Model sized;
  sized.opsets = {{node.opName().domain, node.model().opset(node.opName().domain).value_or(0)}};
  Cloner cloner(sized);
  for (size_t i = 0; i < operands.size(); ++i) {
    if (operands[i] == nullptr) continue;
    const Tensor& tensor = *operands[i];
    const bool isSmall = tensor.elementCount() <= kMostContents;
    cloner.map(node.input(i),
               sized.addConstant(isSmall ? operands[i]
                                         : std::make_shared<const Tensor>(
                                               tensor.dtype(), tensor.dims(), Tensor::Missing())));
  }
  const Node& copy = cloner.cloneNode(node, sized.graph());
  inferTypes(sized);
  return estimateFlops(copy);
}

/// Element `index` of a list attribute whose elements default to 0.
int64_t elementOr0(const Node& node, std::string_view attribute, size_t index) {
  const Ints* list = node.attribute<Ints>(attribute);
  return list != nullptr && index < list->size() ? (*list)[index] : 0;
}

/// A Loop's body gets its trip number and condition as scalars, unless it declares a dimension.
Ints counterDims(const Graph& body, size_t input) {
  const Annotation* declared = body.inputs()[input]->declared.get();
  const bool ranked = declared != nullptr && declared->type.shape && !declared->type.shape->empty();
  return ranked ? Ints{1} : Ints{};
}

/// Moves the last of `results` to the ends of `columns`, one each.
void collect(Data& results, std::vector<Tensors>& columns) {
  const size_t first = results.size() - columns.size();
  for (size_t i = 0; i < columns.size(); ++i) columns[i].push_back(results[first + i].tensor);
  results.resize(first);
}

/// Appends each column to `state` as one tensor. Loop has none of Scan's attributes.
std::optional<Data> withScanOutputs(const Node& node, Data state, std::vector<Tensors> columns) {
  for (size_t i = 0; i < columns.size(); ++i) {
    if (elementOr0(node, "scan_output_directions", i) != 0) std::ranges::reverse(columns[i]);
    state.push_back({stacked(std::move(columns[i]), elementOr0(node, "scan_output_axes", i))});
    if (state.back().tensor == nullptr) return std::nullopt;
  }
  return state;
}

}  // namespace

const Node* Interpreter::run(std::span<Node* const> nodes) {
  WorkBudget most{kMostSteps, kSpareResultBytes};
  for (const Node* node : nodes) {
    if (results_.contains(node->output())) continue;
    for (const Use& operand : node->operands()) {
      if (operand.value() == nullptr || operand.value()->constant() == nullptr) continue;
      most.bytes += kBytesPerByteRead * operand.value()->constant()->byteSize();
    }
  }
  WorkBudget& shared = evaluator_.budget();
  const WorkBudget granted{std::min(most.steps, std::max(shared.steps, kAlwaysGranted.steps)),
                           std::min(most.bytes, std::max(shared.bytes, kAlwaysGranted.bytes))};
  left_ = granted;
  const auto failed = std::ranges::find_if_not(
      nodes, [&](const Node* node) { return results_.contains(node->output()) || runNode(*node); });
  WorkBudget spent = granted;
  spent.spend(left_);
  spent.spend(kAlwaysGranted);
  shared.spend(spent);
  return failed != nodes.end() ? *failed : nullptr;
}

void Interpreter::forget(const Value* value) {
  if (const auto entry = results_.extract(value)) heldBytes_ -= entry.mapped().byteSize();
}

void Interpreter::shrinkTo(uint64_t bytes) {
  if (heldBytes_ <= bytes) return;
  results_.clear();
  heldBytes_ = 0;
}

Datum Interpreter::datumOf(const Value* value) const {
  if (value == nullptr) return {};
  if (value->isConstant()) return {value->constant()};
  const auto found = results_.find(value);
  return found != results_.end() ? found->second : Datum();
}

void Interpreter::remember(const Value* value, Datum datum) {
  if (value == nullptr) return;
  Datum& entry = results_[value];
  heldBytes_ += datum.byteSize() - entry.byteSize();
  entry = std::move(datum);
}

bool Interpreter::spend(uint64_t steps, uint64_t bytes) {
  if (!left_.covers({steps, bytes})) return false;
  left_.spend({steps, bytes});
  return true;
}

bool Interpreter::runNode(const Node& node) {
  Data inputs;
  for (const Use& operand : node.operands()) {
    const Value* value = operand.value();
    // Within a pass, the nodes of a subgraph may be out of order.
    if (value != nullptr && value->constant() == nullptr && !results_.contains(value)) return false;
    inputs.push_back(datumOf(value));
  }
  auto outputs = compute(node, inputs);
  if (!outputs || outputs->size() != node.outputCount()) return false;
  uint64_t bytes = 0;
  for (const Datum& output : *outputs) bytes += output.byteSize();
  if (!spend(1, bytes)) {
    left_.spend({0, bytes});  // The work is done, if in vain.
    return false;
  }
  for (size_t i = 0; i < outputs->size(); ++i) {
    if (contradictsInference((*outputs)[i].tensor, node.output(i))) return false;
  }
  for (size_t i = 0; i < outputs->size(); ++i) remember(node.output(i), std::move((*outputs)[i]));
  return true;
}

std::optional<Data> Interpreter::runGraph(const Graph* graph, const Data& inputs) {
  if (graph == nullptr || graph->inputs().size() != inputs.size() || !spend(1, 0)) {
    return std::nullopt;
  }
  for (size_t i = 0; i < inputs.size(); ++i) remember(graph->inputs()[i], inputs[i]);
  std::optional<Data> outputs;
  if (std::ranges::all_of(graph->nodes(), [&](const Node& node) { return runNode(node); })) {
    outputs.emplace();
    for (size_t i = 0; i < graph->outputCount(); ++i) outputs->push_back(datumOf(graph->output(i)));
  }
  for (const Value* input : graph->inputs()) forget(input);
  for (const Node& node : graph->nodes()) {
    for (const Value* output : node.outputs()) forget(output);
  }
  return outputs;
}

std::optional<Data> Interpreter::compute(const Node& node, const Data& inputs) {
  switch (node.op()) {
    case Op::If: {
      const auto condition = soleInteger(inputs[0]);
      if (!condition) return std::nullopt;
      return runGraph(node.subgraph(*condition != 0 ? "then_branch" : "else_branch"), {});
    }
    case Op::Loop:
      return runLoop(node, inputs);
    case Op::Scan:
      return runScan(node, inputs);
    case Op::SequenceMap:
      return runSequenceMap(node, inputs);
    default:
      if (auto result = evaluateSequenceOperator(node, inputs)) return Data{std::move(*result)};
      return runOperator(node, inputs);
  }
}

std::optional<Data> Interpreter::runOperator(const Node& node, const Data& inputs) {
  Tensors operands;
  operands.reserve(inputs.size());
  for (const Datum& input : inputs) {
    if (input.tensor == nullptr && node.input(operands.size()) != nullptr) return std::nullopt;
    operands.push_back(input.tensor);
  }
  const double steps =
      std::clamp<double>(flopsOn(node, operands) / kFlopsPerStep, 0, kMostSteps + 1);
  if (!spend(static_cast<uint64_t>(steps), 0)) return std::nullopt;
  // The runtime only finds out that a result is too large after most of the work.
  if (const auto dims = staticShapeOf(node.output());
      dims && byteSizeOf(node.output()->dtype(), *dims) > left_.bytes) {
    return std::nullopt;
  }
  auto results = evaluator_.evaluate(node, operands);
  if (!results || overflowsHalf(operands, *results)) return std::nullopt;
  Data outputs;
  for (TensorPtr& result : *results) outputs.push_back({std::move(result)});
  return outputs;
}

std::optional<Data> Interpreter::runLoop(const Node& node, const Data& inputs) {
  const Graph* body = node.subgraph("body");
  if (body == nullptr || inputs.size() < 2 || body->inputs().size() != inputs.size() ||
      body->outputCount() + 1 < inputs.size()) {
    return std::nullopt;
  }
  const bool conditional = node.input(1) != nullptr;
  const auto trips = node.input(0) != nullptr ? soleInteger(inputs[0]) : INT64_MAX;
  // The condition, then the carried values.
  Data state(inputs.begin() + 1, inputs.end());
  if (!conditional) state[0] = Datum{Tensor::scalar(DType::Bool, 1)};
  if (!trips || !soleInteger(state[0])) return std::nullopt;
  std::vector<Tensors> columns(body->outputCount() - state.size());
  for (int64_t trip = 0; trip < *trips && soleInteger(state[0]) != 0; ++trip) {
    state[0] = Datum{state[0].tensor->reshaped(counterDims(*body, 1))};
    state.insert(state.begin(),
                 Datum{Tensor::fromInts(DType::Int64, counterDims(*body, 0), {&trip, 1})});
    auto results = runGraph(body, state);
    const auto condition = results ? soleInteger(results->front()) : std::nullopt;
    // Runtimes disagree on whether a loop without a condition obeys that of its body.
    if (!condition || (!conditional && *condition == 0)) return std::nullopt;
    state = std::move(*results);
    collect(state, columns);
  }
  state.erase(state.begin());
  return withScanOutputs(node, std::move(state), std::move(columns));
}

std::optional<Data> Interpreter::runScan(const Node& node, const Data& inputs) {
  const Graph* body = node.subgraph("body");
  const int64_t scanned = node.intAttribute("num_scan_inputs", 0);
  if (node.model().opset() < 9 || scanned < 1 || scanned > std::ssize(inputs)) return std::nullopt;
  Data state(inputs.begin(), inputs.end() - scanned);
  if (body == nullptr || body->outputCount() < state.size()) return std::nullopt;
  std::vector<Tensors> sources;
  for (int64_t i = 0; i < scanned; ++i) {
    auto slices =
        unstacked(inputs[state.size() + i].tensor, elementOr0(node, "scan_input_axes", i));
    if (!slices || (i > 0 && slices->size() != sources[0].size())) return std::nullopt;
    if (elementOr0(node, "scan_input_directions", i) != 0) std::ranges::reverse(*slices);
    sources.push_back(std::move(*slices));
  }
  std::vector<Tensors> columns(body->outputCount() - state.size());
  for (size_t trip = 0; trip < sources[0].size(); ++trip) {
    for (const Tensors& source : sources) state.push_back({source[trip]});
    auto results = runGraph(body, state);
    if (!results) return std::nullopt;
    state = std::move(*results);
    collect(state, columns);
  }
  return withScanOutputs(node, std::move(state), std::move(columns));
}

std::optional<Data> Interpreter::runSequenceMap(const Node& node, const Data& inputs) {
  if (inputs[0].sequence == nullptr) return std::nullopt;
  const size_t length = inputs[0].sequence->size();
  std::vector<Tensors> columns(node.outputCount());
  for (size_t i = 0; i < length; ++i) {
    Data elements = inputs;
    for (Datum& element : elements) {
      if (element.sequence == nullptr) continue;
      if (element.sequence->size() != length) return std::nullopt;
      element = Datum{(*element.sequence)[i]};
    }
    auto results = runGraph(node.subgraph("body"), elements);
    if (!results || results->size() != columns.size() ||
        std::ranges::count(*results, nullptr, &Datum::tensor) != 0) {
      return std::nullopt;
    }
    collect(*results, columns);
  }
  Data outputs;
  for (Tensors& column : columns) outputs.push_back(Datum::of(std::move(column)));
  return outputs;
}

}  // namespace onnxopt
