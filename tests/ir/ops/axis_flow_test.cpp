// Checks what ir/ops claims about each operator against ONNX Runtime.

#include "ir/ops/axis_flow.h"

#include <absl/strings/str_split.h>
#include <fmt/format.h>

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <numeric>
#include <set>

#include "ir/builder/builder.h"
#include "ir/io/load.h"
#include "ir/ops/einsum.h"
#include "ir/ops/operands.h"
#include "ir/shape/inference.h"
#include "ir/support/error.h"
#include "passes/framework/reshaping.h"
#include "passes/framework/rule.h"
#include "passes/measure/comparison.h"
#include "tests/support/reference_session.h"
#include "tests/support/scratch.h"

namespace onnxopt::testing {
namespace {

struct Example {
  size_t independentAxes;
  int opset;
  std::string operands;
  std::string node;
};

/// No two neighbours are equal, and floats are positive and below 1.
TensorPtr arbitraryTensor(DType dtype, const Ints& dims, size_t seed) {
  Ints numbers(*elementCountOf(dims));
  for (size_t i = 0; i < numbers.size(); ++i)
    numbers[i] = static_cast<int64_t>(1 + ((seed + (i * 37) + (i * i)) % 97));
  if (dtype == DType::String) {
    std::vector<std::string> strings;
    for (const int64_t number : numbers) strings.push_back(std::to_string(number));
    return Tensor::fromStrings(dims, strings);
  }
  std::vector<double> reals;
  for (int64_t& number : numbers) {
    reals.push_back(static_cast<double>(number) / 100);
    number = dtype == DType::Bool ? number / 3 % 2 : 1 + (number % 7);
  }
  return isFloat(dtype) ? Tensor::fromDoubles(dtype, dims, reals)
                        : Tensor::fromInts(dtype, dims, numbers);
}

/// A model of one node, all of whose operands are constants. It has no outputs yet.
std::unique_ptr<Model> modelOf(const Example& example) {
  const bool namesResults = example.node.starts_with("y,");
  auto model = parseModelText(fmt::format(
      R"(<ir_version: 10, opset_import: ["": {}, "com.microsoft": 1]> g ({}) => () {{ {}{} }})",
      example.opset, example.operands, namesResults ? "" : "y = ", example.node));
  const std::vector<Value*> inputs(model->graph().inputs().begin(), model->graph().inputs().end());
  for (Value* input : inputs) {
    const TensorPtr& given = input->defaultValue();
    input->replaceAllUsesWith(model->addConstant(
        given != nullptr ? given
                         : arbitraryTensor(input->dtype(), *staticShapeOf(input), input->id())));
  }
  model->graph().eraseInputs(inputs);
  inferTypes(*model);
  return model;
}

void addResult(Value* value, const std::string& name) {
  if (value != nullptr) value->graph()->addOutput(value, {name});
}

/// The operators without a row in the examples take their operands in one of these ways.
std::optional<Example> madeUpExample(Op op) {
  const int opset = std::max(firstOpset(op), 21);
  const std::string attributes = op == Op::Cast       ? "<to = 11>"
                                 : op == Op::BitShift ? R"(<direction = "LEFT">)"
                                                      : "";
  for (const char* type : {"float", "uint8", "bool"}) {
    Example example{2, opset,
                    fmt::format("{0}[3,4] a, {0}[4] b, {0}[3,4,5] x, int64[1] axes = {{1}}", type),
                    fmt::format("{}{}({})", nameOf(op), attributes,
                                isReduction(op)      ? "x, axes"
                                : isBroadcasting(op) ? "a, b"
                                                     : "a")};
    const auto model = modelOf(example);
    addResult(model->graph().firstNode()->output(), "y");
    try {
      ReferenceSession(*model).run({});
      return example;
    } catch (const Error&) {
      continue;
    }
  }
  return std::nullopt;
}

const std::vector<Example>& examples() {
  static const std::vector<Example> kExamples = [] {
    std::vector<Example> all;
    std::set<Op> covered;
    const std::string text = readFile("testdata/ir/ops/examples.txt");
    for (const std::string_view line : absl::StrSplit(text, '\n', absl::SkipEmpty())) {
      if (line.starts_with('#')) continue;
      const std::vector<std::string> fields = absl::StrSplit(line, " | ");
      all.push_back(
          {std::stoul(fields.at(0)), std::stoi(fields.at(1)), fields.at(2), fields.at(3)});
      covered.insert(modelOf(all.back())->graph().firstNode()->op());
    }
    // The runtime cannot judge these on the CPU.
    covered.insert({Op::ContribBiasSplitGelu, Op::ContribGemmFastGelu, Op::Expm1, Op::Log1p});
    for (const Op op : opsWhere([](Op each) {
           return flowOf(each) != Flow::Unknown && flowOf(each) != Flow::Recurrence;
         })) {
      if (covered.contains(op)) continue;
      const std::optional<Example> example =
          isElementwise(op) || isReduction(op) ? madeUpExample(op) : std::nullopt;
      if (!example) throw Error(fmt::format("{} needs an example in examples.txt", nameOf(op)));
      all.push_back(*example);
    }
    return all;
  }();
  return kExamples;
}

/// Requires that the model's outputs "expected N" and "actual N" agree.
void checkPairs(Model& model) {
  const NamedTensors results = ReferenceSession(model).run({});
  for (const auto& [name, expected] : results) {
    if (!name.starts_with("expected")) continue;
    const TensorPtr& actual = results.at("actual" + name.substr(name.find(' ')));
    CHECK(compareTensors(*expected, *actual, {1e-5, 1e-6}).mismatch == "");
  }
}

/// The last index and then the first, which leaves some out and reorders the rest.
Value* cut(Value* x, size_t axis, Builder& builder) {
  const auto along = static_cast<int64_t>(axis);
  Value* last = builder.slice(x, {-1}, {INT64_MAX}, {along});
  return builder.concat({last, builder.slice(x, {0}, {1}, {along})}, along);
}

TEST_CASE("Cutting the result along an independent axis is cutting the operands", "[ops]") {
  for (const Example& example : examples()) {
    INFO(example.node);
    const auto model = modelOf(example);
    const Node& node = *model->graph().firstNode();
    Builder builder(model->graph());
    size_t independent = 0;
    for (size_t axis = 0; axis < node.output()->rank().value(); ++axis) {
      const std::optional<Demand> demand = demandOn(node, axis);
      if (!demand || demand->empty()) continue;
      ++independent;
      Values inputs = node.inputs();
      for (const OperandAxis& part : *demand)
        inputs[part.operand] = cut(inputs[part.operand], part.axis, builder);
      if (hasShapeOperand(node.op())) {
        Ints target = *staticShapeOf(node.output());
        target[axis] = 2;
        inputs[1] = builder.list(target);
      }
      const Node& twin = builder.createLike(node, inputs);
      for (size_t i = 0; i < node.outputCount(); ++i) {
        if (node.output(i) == nullptr) continue;
        addResult(cut(node.output(i), axis, builder), fmt::format("expected {} {}", axis, i));
        addResult(twin.output(i), fmt::format("actual {} {}", axis, i));
      }
    }
    // Expand's own axis is independent too, but there is nothing to cut.
    CHECK(independent + (node.is(Op::Expand) ? 1 : 0) == example.independentAxes);
    if (independent > 0) checkPairs(*model);
  }
}

TEST_CASE("A node that is rebuilt for transposed operands gives the transposed result", "[ops]") {
  size_t rebuilt = 0;
  for (const Example& example : examples()) {
    INFO(example.node);
    const auto model = modelOf(example);
    const Node& node = *model->graph().firstNode();
    const size_t rank = *node.input(0)->rank();
    if (rank < 2 || node.output()->rank() != rank) continue;
    Ints permutation = identityOf(rank);
    std::swap(permutation[0], permutation[1]);
    const AxisRenaming renaming = AxisRenaming::transposing(permutation);
    if (!remappedArguments(node, renaming)) continue;
    Builder builder(model->graph());
    Values inputs = node.inputs();
    for (size_t i = 0; i < inputs.size(); ++i) {
      const bool isAligned =
          i == 0 || flowOf(node.op()) == Flow::Elementwise || node.is(Op::Concat);
      if (!isAligned) continue;
      Ints dims = *staticShapeOf(inputs[i]);
      dims.insert(dims.begin(), rank - dims.size(), 1);
      inputs[i] = builder.transpose(builder.reshape(inputs[i], dims), permutation);
    }
    addResult(
        node.is(Op::Transpose) ? node.output() : builder.transpose(node.output(), permutation),
        "expected 0");
    addResult(builder.rebuild(node, inputs, renaming).output(), "actual 0");
    checkPairs(*model);
    ++rebuilt;
  }
  CHECK(rebuilt > opsWhere(isElementwise).size());
}

TEST_CASE("The inferred type of each example is that of its result", "[ops]") {
  for (const Example& example : examples()) {
    INFO(example.node);
    const auto model = modelOf(example);
    const Node& node = *model->graph().firstNode();
    for (Value* output : node.outputs()) addResult(output, output != nullptr ? output->name : "");
    const NamedTensors results = ReferenceSession(*model).run({});
    for (const Value* output : node.outputs()) {
      if (output == nullptr || (output != node.output() && !output->type.isKnown())) continue;
      CHECK(output->dtype() == results.at(output->name)->dtype());
      CHECK(staticShapeOf(output) == results.at(output->name)->dims());
    }
  }
}

TEST_CASE("An axis is followed into and out of one that a reshape merges", "[ops]") {
  DimTable table;
  const Dim batch = table.symbol("batch");
  const Dim length = table.symbol("length");
  const Dims apart = {batch, length, 8};
  const Dims merged = {batch * length, 2, 4};
  const AxisPart rows = throughReshape({0}, batch, apart, merged).value();
  CHECK((rows.axis == 0 && rows.step == length));
  const AxisPart back = throughReshape(rows, batch, merged, apart).value();
  CHECK((back.axis == 0 && back.step == 1));
  CHECK_FALSE(throughReshape({2}, 8, apart, merged));
}

TEST_CASE("Einsum equations are read with ellipses and implicit results", "[ops]") {
  const auto resultOf = [](const std::string& equation) {
    const auto model = modelOf(
        {0, 21, "float[2,3,4] a, float[4,5] b", "Einsum<equation = \"" + equation + "\">(a, b)"});
    const std::optional<EinsumEquation> parsed = equationOf(*model->graph().firstNode());
    return parsed ? std::optional(parsed->result) : std::nullopt;
  };
  CHECK(resultOf("...j, jk -> k...") == Ints{'k', -2, -1});
  CHECK(resultOf("...zj,ja") == Ints{-1, 'a', 'z'});
  for (const char* bad : {"ij,jk->ik", "bij->bi", "bij,jk->ix", "bij,jk->ii", "..j,jk", "Bij,jk"})
    CHECK_FALSE(resultOf(bad));
}

}  // namespace
}  // namespace onnxopt::testing
