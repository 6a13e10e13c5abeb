#include "passes/eval/evaluator.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <absl/hash/hash.h>

#include <algorithm>
#include <array>

#include "passes/eval/hazards.h"
#include "passes/eval/native.h"
#include "passes/runtime/opsets.h"

namespace onnxopt {
namespace {

/// A result may take this much, plus kMostGrowth times its inputs.
constexpr uint64_t kSpareBytes = 256U << 20U;
constexpr uint64_t kMostGrowth = 8;
constexpr size_t kMostSessions = 256;
constexpr int64_t kIrVersion = 10;

/// All that a one-node model depends on. Its inputs declare their ranks, so that the runtime's
/// inference refuses a wrong one; its kernels would abort.
struct Signature {
  std::string domain;
  std::string type;
  int64_t opset;
  Attributes attributes;
  /// Element types and declared dimensions. Undefined for an input that is left out.
  std::vector<std::pair<DType, Ints>> inputs = {};
  std::vector<bool> outputs = {};

  bool operator==(const Signature& other) const {
    return type == other.type && domain == other.domain && opset == other.opset &&
           inputs == other.inputs && outputs == other.outputs &&
           sameAttributes(attributes, other.attributes);
  }

  struct Hash {
    size_t operator()(const Signature& signature) const {
      return absl::HashOf(signature.type, signature.inputs, hashOf(signature.attributes));
    }
  };
};

/// Left open as -1, so that a session serves every size. The exception is a list with an element
/// per axis, whose length the runtime's inference of Resize needs.
Ints declaredDims(const Tensor& input) {
  constexpr int64_t kMostAxes = 8;
  const bool isList = input.dtype() == DType::Int64 && input.rank() == 1;
  Ints dims(input.rank(), -1);
  if (isList && input.elementCount() <= kMostAxes) dims[0] = input.elementCount();
  return dims;
}

Signature signatureOf(const Call& call) {
  const OpName& name = call.node.opName();
  Signature signature{name.domain, name.type, call.node.model().opset(name.domain).value_or(0),
                      call.node.attributes()};
  for (const TensorPtr& input : call.inputs) {
    signature.inputs.emplace_back(input != nullptr ? input->dtype() : DType::Undefined,
                                  input != nullptr ? declaredDims(*input) : Ints());
  }
  for (const Value* output : call.node.outputs()) signature.outputs.push_back(output != nullptr);
  return signature;
}

std::string inputName(size_t index) { return "x" + std::to_string(index); }
std::string outputName(size_t index) { return "y" + std::to_string(index); }

/// Null if the runtime refuses it.
std::unique_ptr<RuntimeSession> prepare(const Signature& signature) {
  Model model;
  model.irVersion = kIrVersion;
  model.opsets = {{signature.domain, signature.opset}};
  Graph& graph = model.graph();
  graph.name = "fold";
  Values inputs(signature.inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto& [dtype, dims] = signature.inputs[i];
    if (dtype == DType::Undefined) continue;
    inputs[i] = graph.addInput(inputName(i));
    inputs[i]->type = {.dtype = dtype, .shape = Dims()};
    for (const int64_t dim : dims) inputs[i]->type.shape->push_back(dim >= 0 ? dim : Dim());
    inputs[i]->declared = std::make_unique<Annotation>(Annotation{.type = inputs[i]->type});
  }
  Node& node = graph.addNode(model.opName(signature.domain, signature.type), inputs,
                             signature.outputs.size());
  node.setAttributes(signature.attributes);
  for (size_t i = 0; i < signature.outputs.size(); ++i) {
    if (signature.outputs[i]) {
      graph.addOutput(node.output(i), {outputName(i)});
    } else {
      node.omitOutput(i);
    }
  }
  try {
    return loadInRuntime(model, RuntimeSession::Purpose::Folding);
  } catch (const RuntimeRefusal&) {
    return nullptr;
  }
}

std::optional<Tensors> run(RuntimeSession& session, const Call& call) {
  NamedTensors feed;
  for (size_t i = 0; i < call.inputs.size(); ++i) {
    if (call.inputs[i] != nullptr) feed[inputName(i)] = call.inputs[i];
  }
  NamedTensors named;
  try {
    named = session.run(feed, call.mostBytes);
  } catch (const RuntimeRefusal&) {
    return std::nullopt;
  }
  Tensors results;
  for (const Value* output : call.node.outputs()) {
    results.push_back(named[outputName(results.size())]);
    if (output != nullptr && results.back() == nullptr) return std::nullopt;  // Not a tensor.
  }
  return results;
}

bool holdsMissingData(const Attribute& attribute) {
  const auto* tensor = std::get_if<TensorPtr>(&attribute.value);
  return tensor != nullptr && (*tensor)->isMissing();
}

bool isComplete(const Call& call) {
  for (size_t i = 0; i < minInputs(call.node.op()); ++i) {
    if (i >= call.inputs.size() || call.inputs[i] == nullptr) return false;
  }
  return std::ranges::none_of(call.node.attributes(), holdsMissingData) &&
         std::ranges::none_of(call.inputs, [](const TensorPtr& input) {
           return input != nullptr && input->isMissing();
         });
}

uint64_t distinctBytes(std::span<const TensorPtr> tensors) {
  absl::flat_hash_set<const Tensor*> seen;
  uint64_t bytes = 0;
  for (const TensorPtr& tensor : tensors) {
    if (tensor != nullptr && seen.insert(tensor.get()).second) bytes += tensor->byteSize();
  }
  return bytes;
}

/// Kernels that sum in float16 differ between processors and versions by more than one rounding.
bool sumsInHalf(const Call& call) {
  constexpr std::array kSumming = {Op::Attention, Op::Conv, Op::ConvTranspose, Op::Gemm,
                                   Op::MatMul};
  return std::ranges::count(kSumming, call.node.op()) != 0 &&
         call.inputs[0]->dtype() == DType::Float16;
}

/// `tensors`, with those of type `from` converted.
Tensors converted(std::span<const TensorPtr> tensors, DType from, DType to) {
  Tensors results(tensors.begin(), tensors.end());
  for (TensorPtr& tensor : results) {
    if (tensor == nullptr || tensor->dtype() != from) continue;
    tensor = Tensor::fromDoubles(to, tensor->dims(), *tensor->toDoubles());
  }
  return results;
}

std::optional<Tensors> evaluateNatively(const Call& call) {
  if (auto results = evaluateMovement(call)) return results;
  if (TensorPtr result = evaluateArithmetic(call)) return Tensors{std::move(result)};
  return std::nullopt;
}

}  // namespace

struct Evaluator::State {
  unsigned threads;
  absl::flat_hash_map<Signature, std::unique_ptr<RuntimeSession>, Signature::Hash> sessions;

  RuntimeSession* sessionFor(const Signature& signature) {
    if (const auto found = sessions.find(signature); found != sessions.end()) {
      return found->second.get();
    }
    if (sessions.size() == kMostSessions) sessions.clear();
    return sessions.emplace(signature, prepare(signature)).first->second.get();
  }
};

Evaluator::Evaluator(unsigned threads) : state_(std::make_unique<State>()) {
  state_->threads = threads;
}

Evaluator::~Evaluator() = default;

unsigned Evaluator::threads() const { return state_->threads; }

std::optional<Tensors> Evaluator::evaluate(const Node& node, std::span<const TensorPtr> inputs) {
  Call call{.node = node, .inputs = inputs, .mostBytes = kSpareBytes, .threads = state_->threads};
  if (node.hasSubgraphs() || !isComplete(call) || isHazardous(call)) return std::nullopt;
  call.mostBytes += kMostGrowth * distinctBytes(inputs);

  if (auto results = evaluateNatively(call)) {
    return results->size() == node.outputCount() ? std::move(results) : std::nullopt;
  }
  if (sumsInHalf(call)) {
    const auto results = evaluate(node, converted(inputs, DType::Float16, DType::Float));
    if (!results) return std::nullopt;
    return converted(*results, DType::Float, DType::Float16);
  }
  RuntimeSession* session = state_->sessionFor(signatureOf(call));
  return session != nullptr ? run(*session, call) : std::nullopt;
}

}  // namespace onnxopt
