#include "tests/support/encoders.h"

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <stdexcept>

#include "ir/io/load.h"
#include "ir/ops/operands.h"
#include "passes/measure/comparison.h"
#include "tests/support/reference_session.h"
#include "tests/support/scratch.h"

namespace onnxopt::testing {
namespace {

Ints dimsOf(const Batch& batch) {
  return {std::ssize(batch), batch.empty() ? 3 : std::ssize(batch.front())};
}

Ints flatten(const Batch& batch, bool asMask) {
  Ints numbers;
  for (const Ints& row : batch) {
    for (const int64_t id : row) numbers.push_back(asMask && id != 0 ? 1 : id);
  }
  return numbers;
}

/// A TensorProto of int64 whose numbers all fit into one byte.
std::string encode(const Ints& dims, const Ints& numbers) {
  constexpr char kDims = 0x08;
  constexpr char kDataType = 0x10;
  constexpr char kInt64Data = 0x38;
  std::string bytes;
  for (const int64_t dim : dims) bytes += {kDims, static_cast<char>(dim)};
  bytes += {kDataType, static_cast<char>(DType::Int64)};
  for (const int64_t number : numbers) bytes += {kInt64Data, static_cast<char>(number)};
  return bytes;
}

TensorPtr expectedFrom(const std::string& name, const TensorPtr& original, const Tensor& ids) {
  if (name != "y" || ids.elementCount() == 0) return original;
  std::string bytes(original->bytes()->view());
  const Ints tokens = *ids.toInts();
  const size_t size = bytes.size() / tokens.size();
  for (size_t i = 0; i < tokens.size(); ++i) {
    if (tokens[i] == 0) bytes.replace(i * size, size, size, '\0');
  }
  return Tensor::fromBytes(original->dtype(), original->dims(), bytes);
}

}  // namespace

std::unique_ptr<Model> Encoder::parse() const {
  const std::string text = body + embedding;
  const auto import = [&](const std::string& domain) {
    return text.find(domain) != std::string::npos ? ", \"" + domain + "\" : 1" : "";
  };
  return parseModelText("<ir_version: 8, opset_import: [\"\" : " + std::to_string(opset) +
                        import("com.microsoft") + import("org.pytorch.aten") + "]>\ng (" + inputs +
                        ", float[20, 4] table, float[4, 4] w, float[4, 4] v, float[4] bias, "
                        "float[16, 4] places) => (" +
                        outputs + R"()
      <float zero = {0}, float one = {1}, float low = {-1e9}, float infinite = {-inf},
       int64 first = {0}, int64[1] axis0 = {0}, int64[1] axis1 = {1}, int64[1] axis2 = {2},
       int64[1] last = {-1}, int64[4] heads = {0, 0, 2, 2}, int64[3] merged = {0, 0, 4},
       int64[2] flat = {-1, 4}, int64[4] keys = {0, 1, 1, -1}, int64[3] column = {0, 0, 1}> {
      )" + embedding + "\n" +
                        body + "\n}");
}

std::string attentionLayer(const std::string& masking) {
  return R"(
    [project] p = MatMul(h, w)
    q = Add(p, bias)
    split = Reshape(q, heads)
    rows = Transpose<perm = [0, 2, 1, 3]>(split)
    columns = Transpose<perm = [0, 2, 3, 1]>(split)
    [score] scores = MatMul(rows, columns)
    real = Cast<to = 9>(mask)
    visible = Reshape(real, keys)
    )" + masking +
         R"(
    weights = Softmax<axis = 3>(masked)
    mixed = MatMul(weights, rows)
    back = Transpose<perm = [0, 2, 1, 3]>(mixed)
    context = Reshape(back, merged)
    [combine] out = MatMul(context, v)
    [residual] y = Add(out, h)
  )";
}

PassOptions markingOptions(std::vector<std::string> passes) {
  passes.insert(passes.begin(), "mark-padding");
  PassOptions options{.passes = std::move(passes), .padding = {.padId = 0, .density = 1}};
  options.checksNewNodes = true;
  return options;
}

NamedTensors feedFor(const Model& model, const Batch& batch) {
  NamedTensors feed;
  double seed = 0;
  for (const Value* input : model.graph().inputs()) {
    if (!isFloat(input->dtype())) {
      const Ints dims = input->rank() == 1 ? Ints{std::ssize(batch.front())} : dimsOf(batch);
      feed[input->name] =
          Tensor::fromInts(input->dtype(), dims, flatten(batch, input->name != "ids"));
      continue;
    }
    const Ints dims = *staticShapeOf(input);
    std::vector<double> numbers(*elementCountOf(dims));
    for (double& number : numbers) number = std::sin(std::pow(++seed, 2));
    feed[input->name] = Tensor::fromDoubles(input->dtype(), dims, numbers);
  }
  return feed;
}

void requireSameResults(Model& original, Model& packed, const std::vector<Batch>& batches) {
  ReferenceSession before(original);
  ReferenceSession after(packed);
  for (const Batch& batch : batches) {
    const NamedTensors feed = feedFor(original, batch);
    const NamedTensors actual = after.run(feed);
    for (const auto& [name, tensor] : before.run(feed)) {
      CAPTURE(name, batch);
      const TensorPtr expected = expectedFrom(name, tensor, *feed.at("ids"));
      CHECK(compareTensors(*expected, *actual.at(name), {1e-4, 1e-5}).mismatch == "");
    }
  }
}

void writeSample(const std::filesystem::path& folder, const Batch& batch) {
  writeFile(folder / "input_0.pb", encode(dimsOf(batch), flatten(batch, false)));
  writeFile(folder / "input_1.pb", encode(dimsOf(batch), flatten(batch, true)));
}

bool isPacked(const Model& model, std::string_view name) {
  const auto dependsOnData = [&](Dim dim) { return !dim.isConstant() && !dim.isNamed(); };
  const Node* found = nullptr;
  forEachNode(model.graph(), [&](const Node& node) { found = node.name == name ? &node : found; });
  if (found == nullptr) throw std::logic_error("no node is called " + std::string(name));
  return std::ranges::any_of(*found->output()->shape(), dependsOnData);
}

size_t countNodes(const Model& model, std::string_view type) {
  size_t count = 0;
  forEachNode(model.graph(),
              [&](const Node& node) { count += node.opName().type == type ? 1 : 0; });
  return count;
}

bool anyContains(const std::vector<std::string>& lines, std::string_view part) {
  return std::ranges::any_of(
      lines, [&](const std::string& line) { return line.find(part) != std::string::npos; });
}

}  // namespace onnxopt::testing
