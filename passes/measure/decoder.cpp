#include "passes/measure/decoder.h"

#include <algorithm>
#include <cmath>
#include <random>
#include <utility>

#include "ir/builder/builder.h"
#include "ir/tensor/chunks.h"
#include "passes/measure/deviation.h"
#include "passes/measure/input_roles.h"

namespace onnxopt::measure {
namespace {

constexpr std::string_view kWritingText = "sampling text from the model";
/// Without a KV cache, the work grows with the square of the length.
constexpr int64_t kLongestUncachedText = 32;

bool isDynamic(const Dim& size) { return size.constant().value_or(-1) < 0; }

/// Whether `input` has a batch axis and one more that can be empty.
bool isGrowingCache(const Value& input) {
  return isCacheName(input.name) && isFloat(input.dtype()) && input.rank().value_or(0) >= 3 &&
         std::count_if(input.shape()->begin() + 1, input.shape()->end(), isDynamic) == 1;
}

TensorPtr emptyCache(const Value& input, int64_t batch) {
  Ints dims;
  for (const Dim& size : *input.shape()) dims.push_back(isDynamic(size) ? 0 : *size.constant());
  dims.front() = batch;
  return Tensor::fromBytes(input.dtype(), std::move(dims), {});
}

/// Overwrites `logits`. No standard distribution is used, as those differ between libraries.
int64_t drawToken(std::span<double> logits, std::mt19937_64& random) {
  const double top = std::ranges::max(logits);
  double total = 0;
  for (double& logit : logits) logit = total += std::exp(static_cast<float>(logit - top));
  const double point = total * 0x1p-53 * static_cast<double>(random() >> 11U);
  const auto token = std::ranges::find_if(logits, [&](double sum) { return sum > point; });
  return token != logits.end() ? token - logits.begin() : 0;
}

void keepLastLogits(Model& model) {
  Graph& graph = model.graph();
  const std::string name = graph.outputInfo(0).name;
  const DType dtype = graph.output(0)->dtype();
  Value* last = Builder(graph).slice(graph.output(0), {-1}, {INT32_MAX}, {1});
  graph.eraseOutputs(std::vector(graph.outputCount(), true));
  graph.addOutput(last, {name, {.type = {.dtype = dtype}}});
}

}  // namespace

std::optional<Decoder> Decoder::of(const Model& model) {
  const Graph& graph = model.graph();
  Decoder decoder;
  for (const Value* input : graph.inputs()) {
    if (input->defaultValue() == nullptr && !decoder.addInput(*input)) return std::nullopt;
  }
  if (decoder.tokens_ == nullptr || graph.outputCount() != 1 + decoder.cacheInputs_.size())
    return std::nullopt;
  decoder.logits_ = graph.outputInfo(0).name;
  for (size_t i = 1; const Value* input : decoder.cacheInputs_)
    decoder.cacheFlow_[graph.outputInfo(i++).name] = input->name;
  const Type& logits = graph.outputInfo(0).declared.type;
  const bool predictsTokens =
      logits.shape && logits.shape->size() == 3 && logits.shape->back() == decoder.vocabulary_;
  if (!isFloat(logits.dtype) || (!predictsTokens && !decoder.hasCache())) return std::nullopt;
  return decoder;
}

/// Returns whether a decoder may have such an input.
bool Decoder::addInput(const Value& input) {
  const auto take = [&](const Value*& slot) { return std::exchange(slot, &input) == nullptr; };
  if (isGrowingCache(input)) {
    cacheInputs_.push_back(&input);
    return true;
  }
  if (input.dtype() == DType::Bool && isCacheName(input.name))
    return input.rank().has_value() && take(usesCache_);
  if (input.rank() != 2 || (!isInteger(input.dtype()) && input.dtype() != DType::Bool))
    return false;
  const InputRole role = roleOf(input);
  if (role.kind == InputRole::Kind::Mask) return take(mask_);
  if (role.kind == InputRole::Kind::Positions) return take(positions_);
  vocabulary_ = role.rows.value_or(0);
  return vocabulary_ > 1 && take(tokens_);
}

NamedTensors Decoder::feed(std::span<const Ints> texts, int64_t begin, int64_t end) const {
  const int64_t batch = std::ssize(texts);
  Ints tokens;
  Ints positions;
  for (const Ints& text : texts) {
    tokens.insert(tokens.end(), text.begin() + begin, text.begin() + end);
    for (int64_t i = begin; i < end; ++i) positions.push_back(i);
  }
  NamedTensors feed;
  const auto give = [&](const Value* input, Ints dims, const Ints& values) {
    if (input != nullptr)
      feed[input->name] = Tensor::fromInts(input->dtype(), std::move(dims), values);
  };
  give(tokens_, {batch, end - begin}, tokens);
  give(positions_, {batch, end - begin}, positions);
  give(mask_, {batch, end}, Ints(batch * end, 1));
  if (usesCache_ != nullptr) give(usesCache_, Ints(*usesCache_->rank(), 1), {begin > 0 ? 1 : 0});
  if (begin > 0) return feed;
  for (const Value* input : cacheInputs_) feed[input->name] = emptyCache(*input, batch);
  return feed;
}

/// A masked language model has the same interface, but its first logits see the second token.
bool Decoder::looksAhead(Model& model, const Runner& runner) const {
  constexpr double kRounding = 1e-2;
  const Texts texts = {{0, 0}, {0, 1}};
  const TensorPtr logits = runner.load(kWritingText, model).run(feed(texts, 0, 2)).at(logits_);
  const int64_t half = 2 * vocabulary_;
  if (logits->elementCount() != 2 * half) return true;
  Deviation deviation;
  deviation.add(*chunkOf(*logits, {0, vocabulary_}), *chunkOf(*logits, {half, vocabulary_}));
  return deviation.error() > kRounding;
}

IsolationOptions Decoder::stepwise() const {
  return hasCache() ? IsolationOptions{.carried = cacheFlow_}
                    : IsolationOptions{.edit = keepLastLogits};
}

Texts Decoder::write(Model& model, int64_t count, int64_t length, uint64_t seed,
                     const Runner& runner) const try {
  if (!hasCache()) {
    if (looksAhead(model, runner)) return {};
    length = std::min(length, kLongestUncachedText);
  }
  std::mt19937_64 random(seed);
  Texts texts(count);
  for (Ints& text : texts) text.push_back(static_cast<int64_t>(random() % vocabulary_));
  IsolatedSession session = runner.load(kWritingText, model, stepwise());
  for (int64_t end = 1; end < length; ++end) {
    const TensorPtr logits = session.run(feed(texts, hasCache() ? end - 1 : 0, end)).at(logits_);
    if (logits->elementCount() != count * vocabulary_) return {};
    std::vector<double> numbers = logits->toDoubles().value();
    for (int64_t i = 0; i < count; ++i)
      texts[i].push_back(
          drawToken(std::span(numbers).subspan(i * vocabulary_, vocabulary_), random));
    runner.report(kWritingText, end + 1, length);
  }
  return texts;
} catch (const RuntimeRefusal&) {
  return {};
}

}  // namespace onnxopt::measure
