#include "passes/early_exit/ramp_outputs.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <fmt/format.h>

#include <algorithm>

#include "ir/builder/builder.h"
#include "ir/support/error.h"
#include "ir/support/suggest.h"
#include "passes/framework/value_range.h"

namespace onnxopt::early_exit {
namespace {

/// The exponential of anything lower is 0 in float.
constexpr double kLowestLogProbability = -1000;

[[noreturn]] void rejectName(const Graph& graph, const std::string& name) {
  std::vector<std::string> outputs(graph.outputCount());
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = graph.outputInfo(i).name;
  std::string hint = suggestion(name, outputs);
  if (hint.empty()) hint = "; --keep-outputs can make any value an output";
  throw UsageError(fmt::format("--exit-ramps: the model has no output {}{}", quote(name), hint));
}

/// The derived type, or where inference gave up the declared one.
Type typeOfOutput(const Graph& graph, size_t index) {
  Type type = graph.output(index)->type;
  const Type& declared = graph.outputInfo(index).declared.type;
  if (!type.isKnown()) type.dtype = declared.dtype;
  if (!type.shape && declared.shape) {
    type.shape = declared.shape;
    for (Dim& dim : *type.shape) {
      if (!dim.isConstant()) dim = graph.model().dims().freshDimension();
    }
  }
  return type;
}

void requireScores(const std::string& name, const Type& type) {
  const bool hasClasses =
      type.shape && !type.shape->empty() && type.shape->back() != 1 && type.shape->back() != 0;
  if (isFloat(type.dtype) && hasClasses) return;
  throw UsageError(fmt::format(
      "--exit-ramps: {} is {}, but a ramp must hold float logits or probabilities with two or more "
      "classes along its last axis",
      quote(name), printable(toString(type))));
}

/// No logits are confined to the range from 0 to 1.
bool holdsProbabilities(const Value* ramp) {
  constexpr double kRounding = 0.1;
  const ValueRange range = rangeOf(ramp);
  return range.low >= -kRounding && range.high <= 1 + kRounding;
}

/// Dimensions that inference cannot tell apart are equal, as the user says that these are ramps.
bool mayBeEqual(const Type& a, const Type& b) {
  const auto agree = [](Dim x, Dim y) { return !(x - y).isConstant() || x == y; };
  return a.dtype == b.dtype && std::ranges::equal(*a.shape, *b.shape, agree);
}

void requireFreeNames(const Graph& graph, const absl::flat_hash_set<std::string_view>& ramps) {
  const auto check = [](const std::string& name) {
    if (name != kThresholdsInput && name != kLogitsOutput && name != kIndexOutput) return;
    throw UsageError(fmt::format(
        "--exit-ramps needs the name {}, which an input or output of the model has", quote(name)));
  };
  for (const Value* input : graph.inputs()) check(input->name);
  for (size_t i = 0; i < graph.outputCount(); ++i) {
    if (!ramps.contains(graph.outputInfo(i).name)) check(graph.outputInfo(i).name);
  }
}

Value* addThresholdsInput(Graph& graph, const std::vector<double>& thresholds) {
  Value* input = graph.addInput(kThresholdsInput);
  input->type = {.dtype = DType::Float, .shape = Dims{std::ssize(thresholds)}};
  input->declared = std::make_unique<Annotation>(Annotation{.type = input->type});
  input->setDefaultValue(Tensor::fromDoubles(DType::Float, {std::ssize(thresholds)}, thresholds));
  return input;
}

/// Whether each row may leave. The axis of the classes stays, with size 1.
Value* buildVerdict(Builder& builder, const Ramps& ramps, size_t index, ExitRule rule,
                    Value* threshold) {
  const int64_t axis = std::ssize(*ramps.type.shape) - 1;
  const bool hasProbabilities = ramps.givesProbabilities[index];
  Value* scores = ramps.values[index];
  if (scores->dtype() != DType::Float) scores = builder.cast(scores, DType::Float);
  Value* p = hasProbabilities ? scores : builder.create(Op::Softmax, {scores}, {{"axis", axis}});
  if (rule == ExitRule::MaxProbability) {
    return builder.create(Op::Greater, {builder.reduce(Op::ReduceMax, p, {axis}, true), threshold});
  }
  // A class that is masked out with -inf must add 0 to the entropy, and not NaN.
  Value* logP = hasProbabilities ? builder.create(Op::Log, {p})
                                 : builder.create(Op::LogSoftmax, {scores}, {{"axis", axis}});
  logP = builder.create(Op::Max, {logP, builder.scalar(DType::Float, kLowestLogProbability)});
  Value* sum = builder.reduce(Op::ReduceSum, builder.create(Op::Mul, {p, logP}), {axis}, true);
  return builder.create(Op::Less, {builder.create(Op::Neg, {sum}), threshold});
}

/// Puts the two new outputs where the first ramp was.
void replaceOutputs(Graph& graph, const absl::flat_hash_set<std::string_view>& ramps, Value* logits,
                    Value* index) {
  std::vector<std::pair<Value*, OutputInfo>> outputs;
  bool replaced = false;
  for (size_t i = 0; i < graph.outputCount(); ++i) {
    const OutputInfo& info = graph.outputInfo(i);
    if (!ramps.contains(info.name)) {
      outputs.emplace_back(graph.output(i), info);
    } else if (!std::exchange(replaced, true)) {
      Type type = info.declared.type;
      outputs.emplace_back(logits, OutputInfo{kLogitsOutput, {.type = type}});
      type.dtype = DType::Int64;
      if (type.shape && !type.shape->empty()) type.shape->pop_back();
      outputs.emplace_back(index, OutputInfo{kIndexOutput, {.type = type}});
    }
  }
  while (graph.outputCount() > 0) graph.eraseOutput(graph.outputCount() - 1);
  for (auto& [value, info] : outputs) graph.addOutput(value, std::move(info));
}

}  // namespace

Ramps findRamps(const Model& model, const std::vector<std::string>& names) {
  const Graph& graph = model.graph();
  absl::flat_hash_map<std::string_view, size_t> outputs;
  for (size_t i = 0; i < graph.outputCount(); ++i) outputs.try_emplace(graph.outputInfo(i).name, i);
  Ramps ramps{names};
  absl::flat_hash_set<std::string_view> seen;
  for (const std::string& name : names) {
    const auto found = outputs.find(name);
    if (found == outputs.end()) rejectName(graph, name);
    if (!seen.insert(name).second) {
      throw UsageError(fmt::format("--exit-ramps names {} twice", quote(name)));
    }
    const Type type = typeOfOutput(graph, found->second);
    requireScores(name, type);
    if (ramps.values.empty()) ramps.type = type;
    if (!mayBeEqual(ramps.type, type)) {
      throw UsageError(fmt::format(
          "--exit-ramps: the ramps must have one type and shape, but {} is {} and {} is {}",
          quote(names[0]), printable(toString(ramps.type)), quote(name),
          printable(toString(type))));
    }
    ramps.values.push_back(graph.output(found->second));
    ramps.givesProbabilities.push_back(holdsProbabilities(ramps.values.back()));
  }
  if (names.size() < 2) {
    throw UsageError("--exit-ramps needs two or more ramps; to keep just one, use --keep-outputs");
  }
  requireFreeNames(graph, seen);
  return ramps;
}

void selectAmongRamps(Model& model, const Ramps& ramps, ExitRule rule,
                      const std::vector<double>& thresholds) {
  for (Value* ramp : ramps.values) {
    if (ramp->producer() != nullptr) ramp->type = ramps.type;
  }
  Builder builder(model.graph());
  Value* input = addThresholdsInput(model.graph(), thresholds);
  const int64_t last = std::ssize(ramps.values) - 1;
  const int64_t axis = std::ssize(*ramps.type.shape) - 1;
  Values done;
  Value* logits = ramps.values[0];
  for (int64_t i = 0; i < last; ++i) {
    Value* position = builder.scalar(DType::Int64, static_cast<double>(i));
    Value* threshold = builder.create(Op::Gather, {input, position});
    Value* sure = buildVerdict(builder, ramps, i, rule, threshold);
    done.push_back(i == 0 ? sure : builder.create(Op::Or, {done.back(), sure}));
    logits = builder.create(Op::Where, {done.back(), logits, ramps.values[i + 1]});
  }
  // A row that leaves at ramp k is done after each ramp from k on.
  Value* flags = builder.cast(builder.concat(done, axis), DType::Int64);
  Value* timesDone = builder.reduce(Op::ReduceSum, flags, {axis}, false);
  Value* index =
      builder.create(Op::Sub, {builder.scalar(DType::Int64, static_cast<double>(last)), timesDone});
  replaceOutputs(model.graph(), {ramps.names.begin(), ramps.names.end()}, logits, index);
}

}  // namespace onnxopt::early_exit
