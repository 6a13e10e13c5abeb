#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "passes/measure/runner.h"

namespace onnxopt::measure {

/// The token ids of some texts, all of one length.
using Texts = std::vector<Ints>;

/// The interface of a language model that predicts the next token. Random tokens and a random KV
/// cache take such a model where no request does, so it writes its own samples.
class Decoder {
 public:
  /// Absent unless `model` takes only tokens, a mask, positions and a KV cache, and gives logits
  /// first. `model` must outlive the result.
  static std::optional<Decoder> of(const Model& model);

  /// Samples `count` texts of `length` tokens at temperature 1, each from a random first token.
  /// They are shorter if there is no KV cache. Empty if `model` refuses them, or looks ahead.
  Texts write(Model& model, int64_t count, int64_t length, uint64_t seed,
              const Runner& runner) const;

  bool hasCache() const { return !cacheInputs_.empty(); }
  /// The inputs for tokens `begin` up to `end`. The KV cache is among them only if it is empty.
  NamedTensors feed(std::span<const Ints> texts, int64_t begin, int64_t end) const;
  /// For each output of the KV cache, the input that takes it on the next run.
  const std::map<std::string, std::string>& cacheFlow() const { return cacheFlow_; }

 private:
  bool addInput(const Value& input);
  IsolationOptions stepwise() const;
  bool looksAhead(Model& model, const Runner& runner) const;

  const Value* tokens_ = nullptr;
  int64_t vocabulary_ = 0;
  const Value* mask_ = nullptr;
  const Value* positions_ = nullptr;
  /// The condition by which a merged decoder chooses the branch that reads the KV cache.
  const Value* usesCache_ = nullptr;
  std::vector<const Value*> cacheInputs_;
  std::map<std::string, std::string> cacheFlow_;
  std::string logits_;
};

}  // namespace onnxopt::measure
