#include "tests/random/runs.h"

#include <onnx/checker.h>

#include <algorithm>

#include "ir/clone.h"
#include "ir/io/load.h"
#include "ir/structure.h"
#include "ir/support/error.h"
#include "passes/runtime/repeatable_loading.h"
#include "tests/random/generator.h"
#include "tests/random/random.h"
#include "tests/random/runtime_quirks.h"

namespace onnxopt::testing {
namespace {

enum class Sample : uint8_t {
  /// All dynamic dimensions have one size.
  Uniform,
  Empty,
  NonFinite,
  Varied,
  /// Axes that share a name differ in size, which no runtime minds.
  NamesIgnored,
};

/// A mutated encoder may read its padding, whose values then change by design. So there is none.
TensorPtr realTokens(std::string_view input, const Ints& dims, Random& random) {
  Ints numbers(elementCountOf(dims).value_or(0));
  for (int64_t& number : numbers) number = input == "mask" ? 1 : random.between(1, 9);
  return Tensor::fromInts(DType::Int64, dims, numbers);
}

bool hasSizesBeyondTokens(const Graph& encoder) {
  const auto isOther = [](Dim dim) {
    return !dim.isConstant() && dim.name() != "B" && dim.name() != "S";
  };
  return std::ranges::any_of(encoder.inputs(), [&](const Value* input) {
    return std::ranges::any_of(input->declared->type.shape.value_or(Dims{Dim()}), isOther);
  });
}

NamedTensors makeFeed(const Model& model, uint64_t seed, Sample sample) {
  Random random((seed * 8) + static_cast<uint64_t>(sample));
  const int64_t common = random.between(2, 4);
  const bool isEncoder = model.graph().name == kEncoderName;
  // Nothing may broadcast a marked encoder's batch or sequence to another size.
  const bool hasUnrelatedSizes = isEncoder && hasSizesBeyondTokens(model.graph());
  const auto chooseSize = [&] {
    if (sample == Sample::Uniform) return common;
    if (hasUnrelatedSizes) return random.between(2, 4);
    return sample == Sample::Empty ? random.between(0, 2) : random.between(1, 4);
  };
  std::map<std::string_view, int64_t> sizes;
  NamedTensors feed;
  for (const Value* input : model.graph().inputs()) {
    Ints dims;
    for (const Dim dim : input->declared->type.shape.value_or(Dims{2, 3})) {
      const int64_t size = dim.constant().value_or(chooseSize());
      dims.push_back(dim.name().empty() ? size : sizes.try_emplace(dim.name(), size).first->second);
      // Where such axes meet, only a size of 1 gets past the original.
      if (sample == Sample::NamesIgnored && !isEncoder && !dim.isConstant() && random.oneIn(2))
        dims.back() = random.oneIn(2) ? 1 : size;
    }
    if (isEncoder && input->dtype() == DType::Int64) {
      feed[input->name] = realTokens(input->name, dims, random);
    } else if (TensorPtr tensor = random.tensor(input->dtype(), dims, sample == Sample::NonFinite))
      feed[input->name] = tensor;
  }
  return feed;
}

}  // namespace

void checkWithOnnx(const std::string& bytes) {
  onnx::ModelProto proto;
  if (!proto.ParseFromString(bytes)) throw Error("protobuf cannot parse the model");
  onnx::checker::check_model(proto, /*full_check=*/true);
}

std::unique_ptr<RuntimeSession> load(Model& model, RuntimeSession::Purpose purpose) {
  sortTopologically(model.graph());
  return loadRepeatably(*cloneModel(model), purpose, {.threads = 1});
}

std::vector<Run> runOriginal(const std::string& bytes, uint64_t seed) {
  std::vector<Run> runs;
  try {
    checkWithOnnx(bytes);
    const std::unique_ptr<Model> model = parseModel(bytes);
    const auto session = load(*model, RuntimeSession::Purpose::Inference);
    using enum Sample;
    for (const Sample sample : {Uniform, Empty, NonFinite, Varied, NamesIgnored}) {
      NamedTensors feed = makeFeed(*model, seed, sample);
      if (departsFromSpecification(bytes, feed)) continue;
      try {
        runs.push_back({feed, session->run(feed)});
      } catch (const Error&) {
        continue;  // Nothing is promised for inputs that the original refuses.
      }
    }
  } catch (const std::exception&) {
    return {};
  }
  return runs;
}

}  // namespace onnxopt::testing
