#include "passes/measure/decoder.h"

#include <catch2/generators/catch_generators.hpp>

#include "passes/measure/baseline.h"
#include "tests/support/text_models.h"

namespace onnxopt::measure {
namespace {

/// Row i has all its weight on token i + 1.
const std::string kSuccessors = R"(<float[4,4] table = {0,99,0,0, 0,0,99,0, 0,0,0,99, 99,0,0,0},
    int64[1] one = {1}, int64[1] zero = {0}>)";

/// It repeats the successor of the first token, which it can only know from its cache.
std::unique_ptr<Model> cachingDecoder() {
  return testing::modelWithGraph(
      R"((int64[B,T] input_ids, int64[B,S] attention_mask, float[B,P,4] past)
          => (float[B,T,4] logits, float[B,S,4] present))" +
      kSuccessors + R"({
        rows = Gather(table, input_ids)  present = Concat<axis = 1>(past, rows)
        first = Slice(present, zero, one, one)  sizes = Shape(rows)  logits = Expand(first, sizes)
      })");
}

TEST_CASE("A decoder writes text through its KV cache", "[measure]") {
  const auto model = cachingDecoder();
  const Decoder decoder = Decoder::of(*model).value();
  const Texts texts = decoder.write(*model, 8, 4, 0, {});
  REQUIRE(texts.size() == 8);
  for (const Ints& text : texts) {
    const int64_t next = (text[0] + 1) % 4;
    CHECK(text == Ints{text[0], next, next, next});
  }
  CHECK(decoder.write(*model, 8, 4, 0, {}) == texts);
  CHECK(decoder.write(*model, 8, 4, 1, {}) != texts);
}

TEST_CASE("Without a KV cache, only a causal model writes text", "[measure]") {
  const bool isCausal = GENERATE(false, true);
  const auto model = testing::modelWithGraph(
      "(int64[B,T] input_ids) => (float[B,T,4] logits)" + kSuccessors +
          "{ rows = Gather(table, input_ids)" +
          (isCausal ? " logits = Relu(rows) }"
                    : " m = ReduceMean(rows, one)  logits = Add(rows, m) }"),
      18);
  const Texts texts = Decoder::of(*model).value().write(*model, 2, 3, 0, {});
  REQUIRE(texts.size() == (isCausal ? 2 : 0));
  for (const Ints& text : texts) CHECK(text[2] == (text[0] + 2) % 4);
  CHECK(generateBaseline(*model, {.prefersText = true}, {}).samples.isNoise() == !isCausal);
}

TEST_CASE("A lossy decoder is judged on its own text, with and without a cache", "[measure]") {
  const auto model = cachingDecoder();
  const Baseline baseline = generateBaseline(*model, {.prefersText = true}, {});
  REQUIRE(baseline.samples.size() == 2);
  CHECK(baseline.samples.feed(0).at("past")->elementCount() == 0);
  const NamedTensors continuation = baseline.samples.feed(1);
  CHECK(continuation.at("past")->dims()[1] + continuation.at("input_ids")->dims()[1] ==
        continuation.at("attention_mask")->dims()[1]);
  CHECK(std::ranges::max(*continuation.at("past")->toDoubles()) == 99);
}

TEST_CASE("A model with another input is no decoder", "[measure]") {
  CHECK_FALSE(Decoder::of(*testing::modelWithGraph(
      "(int64[B,T] input_ids, float[B,T,4] sound) => (float[B,T,4] logits)" + kSuccessors +
      "{ rows = Gather(table, input_ids)  logits = Add(rows, sound) }")));
}

}  // namespace
}  // namespace onnxopt::measure
