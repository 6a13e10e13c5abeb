#include "tests/random/mutator.h"

#include <algorithm>

#include "ir/ops/operands.h"
#include "ir/shape/inference.h"
#include "ir/structure.h"
#include "tests/random/annotations.h"
#include "tests/random/grower.h"

namespace onnxopt::testing {
namespace {

/// One random change at a time. Each leaves the model sorted, with fresh types.
class Mutator {
 public:
  Mutator(Model& model, Random& random) : model_(model), graph_(model.graph()), random_(random) {
    refresh();
  }

  void mutate() {
    if (nodes_.empty()) return;
    using M = Mutator;
    (this->*random_.among({&M::changeAttribute, &M::changeAttribute, &M::changeConstant,
                           &M::changeConstant, &M::changeConstant, &M::changeInputShape,
                           &M::changeInputShape, &M::changeElementType, &M::changeOperator,
                           &M::swapOperands, &M::insertOnEdge, &M::insertOnEdge, &M::addReader,
                           &M::measureEverything, &M::growOutput, &M::wrapInSubgraph,
                           &M::changeOpset}))();
    refresh();
  }

  void growFromInputs() {
    std::vector<Value*> pool(graph_.inputs().begin(), graph_.inputs().end());
    Builder builder(graph_);
    Value* last = pool[0];
    for (int64_t steps = random_.between(2, 7); steps > 0; --steps) {
      last = Grower(builder, random_, pool).grow(random_.oneIn(5) ? random_.among(pool) : last);
    }
    for (Value* value : pool) {
      if (value->producer() != nullptr && value->isUnused()) expose(value);
    }
    refresh();
  }

  /// Hides a node in a local function. Nothing can be inferred through the call, so it comes last.
  void wrapInFunction() {
    if (nodes_.empty() || model_.irVersion < 9) return;
    Node& node = *random_.among(nodes_);
    if (node.hasSubgraphs() || std::ranges::count(node.outputs(), nullptr) != 0) return;
    const std::string name = "Wrap" + std::to_string(node.id());
    Function function{.name = &model_.opName("local", name), .body = &model_.newGraph()};
    Node& call = node.graph().addNode(*function.name, node.inputs(), node.outputCount(), &node);
    function.body->moveNode(node);
    for (size_t i = 0; i < node.inputCount(); ++i)
      node.setInput(i, function.body->addInput("in" + std::to_string(i)));
    for (size_t i = 0; i < node.outputCount(); ++i) {
      node.output(i)->replaceAllUsesWith(call.output(i));
      function.body->addOutput(node.output(i), {"out" + std::to_string(i)});
    }
    passAttributes(node, call, function);
    function.opsets = model_.opsets;
    if (!model_.opset("local")) model_.opsets.push_back({"local", 1});
    model_.functions.push_back(std::move(function));
  }

 private:
  /// Has `node` take its integers and their lists from the call, or from the function's defaults.
  void passAttributes(Node& node, Node& call, Function& function) {
    constexpr int32_t kInt = 2;
    constexpr int32_t kInts = 7;
    for (const Attribute& attribute : Attributes(node.attributes())) {
      const bool isList = std::holds_alternative<Ints>(attribute.value);
      if (!isList && !std::holds_alternative<int64_t>(attribute.value)) continue;
      const std::string outer = "outer_" + attribute.name;
      if (random_.oneIn(2)) {
        function.attributeDefaults.push_back({outer, attribute.value});
      } else {
        function.attributeNames.push_back(outer);
        call.setAttribute(outer, attribute.value);
      }
      node.setAttribute(attribute.name, AttributeReference{outer, isList ? kInts : kInt});
    }
  }

  void refresh() {
    liftConstantNodes(graph_);
    sortTopologically(graph_);
    inferTypes(model_);
    nodes_.clear();
    forEachNode(graph_, [&](Node& node) {
      if (node.input(0) != nullptr && node.output() != nullptr) nodes_.push_back(&node);
    });
    forEachGraph(graph_, [](Graph& graph) {
      for (size_t i = 0; i < graph.outputCount(); ++i) {
        const Type& type = graph.output(i)->type;
        Annotation& declared = graph.outputInfo(i).declared;
        declared =
            rankOnly(type.isKnown() && (type.shape || !type.isTensor()) ? type : declared.type);
      }
    });
  }

  void changeAttribute() {
    Node& node = *random_.among(nodes_);
    Attributes attributes = node.attributes();
    if (attributes.empty() || node.hasSubgraphs()) return;
    const auto chosen = attributes.begin() + random_.below(attributes.size());
    if (auto* integer = std::get_if<int64_t>(&chosen->value)) {
      const bool isFlag = (*integer == 0 || *integer == 1) && chosen->name != "axis";
      *integer = isFlag ? 1 - *integer : *integer + random_.among({-2, -1, 1, 2});
    }
    if (auto* number = std::get_if<float>(&chosen->value))
      *number = random_.among({0.0F, 1.0F, -1.0F, *number * 2});
    if (auto* list = std::get_if<Ints>(&chosen->value)) changeList(*list);
    if (random_.oneIn(5)) attributes.erase(chosen);
    node.setAttributes(std::move(attributes));
  }

  void changeList(Ints& list) {
    if (list.empty()) return;
    int64_t& entry = list[random_.below(list.size())];
    if (random_.oneIn(2)) {
      std::swap(entry, list[random_.below(list.size())]);
    } else {
      entry = random_.oneIn(2) ? random_.between(-1, 1)
                               : std::clamp<int64_t>(entry, -99, 99) + random_.among({-1, 1});
    }
  }

  void changeConstant() {
    Node& node = *random_.among(nodes_);
    const size_t index = random_.below(node.inputCount());
    if (node.input(index) == nullptr || node.input(index)->constant() == nullptr ||
        node.hasSubgraphs())
      return;
    TensorPtr tensor = node.input(index)->constant();
    Ints dims = tensor->dims();
    if (random_.oneIn(3)) {
      dims.insert(dims.begin() + random_.between(0, std::ssize(dims)), random_.between(1, 2), 1);
      tensor = tensor->reshaped(dims);
    } else if (auto integers = tensor->toInts(); integers && tensor->dtype() != DType::Bool) {
      changeList(*integers);
      tensor = Tensor::fromInts(tensor->dtype(), dims, *integers);
    } else if (auto numbers = tensor->toDoubles();
               isFloat(tensor->dtype()) && numbers && !numbers->empty()) {
      double& entry = (*numbers)[random_.below(numbers->size())];
      entry = random_.among({random_.special(), -entry, entry * 2, entry + 0.25});
      tensor = Tensor::fromDoubles(tensor->dtype(), dims, *numbers);
    }
    node.setInput(index, model_.addConstant(tensor));
  }

  void changeInputShape() {
    if (graph_.inputs().empty()) return;
    Annotation& declared = *random_.among(graph_.inputs())->declared;
    if (!declared.type.shape || declared.type.shape->empty()) return;
    Dims& shape = *declared.type.shape;
    const Dim dim = random_.among<Dim>(
        {1, 1, 0, 2, 3, model_.dims().symbol("N"), model_.dims().symbol("K"), Dim()});
    const auto position = shape.begin() + random_.below(shape.size());
    if (random_.oneIn(4)) {
      shape.insert(position, dim);
    } else if (random_.oneIn(6)) {
      shape.erase(position);
    } else {
      *position = dim;
    }
    declared.typeProto.clear();
  }

  void changeElementType() {
    const DType to = random_.among({DType::Float16, DType::Double, DType::Int32, DType::Int64});
    for (Value* input : graph_.inputs()) {
      if (input->dtype() != DType::Float || input->defaultValue() != nullptr) continue;
      *input->declared = {.type = {.dtype = to, .shape = input->declared->type.shape}};
    }
    for (Value* constant : model_.constants()) {
      const auto numbers =
          constant->dtype() == DType::Float ? constant->constant()->toDoubles() : std::nullopt;
      if (!numbers) continue;
      Ints integers;
      for (const double number : *numbers)
        integers.push_back(std::abs(number) < 1e6 ? std::lround(number) : 1);
      const Ints& dims = constant->constant()->dims();
      constant->replaceAllUsesWith(model_.addConstant(isFloat(to)
                                                          ? Tensor::fromDoubles(to, dims, *numbers)
                                                          : Tensor::fromInts(to, dims, integers)));
    }
  }

  void changeOperator() {
    using enum Op;
    static const std::vector<std::vector<Op>> kFamilies{
        {Add, Sub, Mul, Div, Min, Max},
        {Less, Greater, Equal, LessOrEqual, GreaterOrEqual},
        {And, Or, Xor},
        {Relu, Sigmoid, Tanh, Neg, Abs, Sqrt, Reciprocal, Erf},
        {ReduceMean, ReduceMax, ReduceL2, ReduceSumSquare},
        {MaxPool, AveragePool},
        {Squeeze, Unsqueeze},
        {Softmax, LogSoftmax}};
    Node& node = *random_.among(nodes_);
    for (const std::vector<Op>& family : kFamilies) {
      const Op op = random_.among(family);
      if (std::ranges::count(family, node.op()) == 0 || model_.opset() < firstOpset(op) ||
          node.inputCount() < minInputs(op))
        continue;
      node.output()->replaceAllUsesWith(
          node.graph().addNode(op, node.inputs(), node.attributes(), 1, &node).output());
    }
  }

  void swapOperands() {
    Node& node = *random_.among(nodes_);
    Values inputs = node.inputs();
    if (inputs.size() < 2 || inputs.back() == nullptr || inputs.end()[-2] == nullptr) return;
    std::swap(inputs.back(), inputs.end()[-2]);
    node.setInputs(inputs);
  }

  void insertBefore(Node& reader) {
    if (reader.inputCount() == 0) return;
    const size_t index = random_.below(reader.inputCount());
    if (reader.input(index) == nullptr) return;
    std::vector<Value*> pool(graph_.inputs().begin(), graph_.inputs().end());
    pool.push_back(reader.input(index));
    Builder builder(reader.graph(), &reader);
    reader.setInput(index, Grower(builder, random_, pool).grow(reader.input(index)));
  }

  void insertOnEdge() { insertBefore(*random_.among(nodes_)); }

  void growOutput() { insertBefore(graph_.returnNode()); }

  void addReader() {
    const Node& node = *random_.among(nodes_);
    if (&node.graph() != &graph_ || !node.output()->type.isTensor()) return;
    expose(random_.oneIn(3) ? Builder(graph_).create(Op::Shape, {node.output()}) : node.output());
  }

  /// Shows any error in the inferred shapes.
  void measureEverything() {
    for (const Node* node : nodes_) {
      if (&node->graph() == &graph_ && node->output()->type.isTensor())
        expose(Builder(graph_).create(Op::Shape, {node->output()}));
    }
  }

  /// The checker wants a rank for each output of the main graph.
  void expose(Value* value) {
    if (value->isGraphOutput()) return;
    addDeclaredOutput(graph_,
                      value->shape() != nullptr ? value : Builder(graph_).reshape(value, {-1}));
  }

  /// Moves the last nodes into a branch, or into the body of a Loop, which then capture the rest.
  void wrapInSubgraph() {
    // Before opset 11, both branches must give the same shapes.
    if (model_.opset() < 11 || graph_.lastNode() == nullptr || graph_.inputs().size() > 4) return;
    Graph& body = model_.newGraph();
    for (int64_t count = random_.between(1, 8); count > 0 && graph_.lastNode() != nullptr;
         --count) {
      body.moveNode(*graph_.lastNode(), body.firstNode());
    }
    const Values results = graph_.returnNode().inputs();
    Value* flag = random_.oneIn(2) ? model_.addConstant(Tensor::scalar(DType::Bool, 1))
                                   : addDeclaredInput(graph_, "flag" + std::to_string(body.id()),
                                                      {DType::Bool, Dims()});
    Node* owner = nullptr;
    if (random_.oneIn(3)) {
      addDeclaredInput(body, "trip", {DType::Int64, Dims()});
      body.addOutput(addDeclaredInput(body, "more", {DType::Bool, Dims()}), {"again"});
      Value* trips = model_.addConstant(Tensor::scalar(DType::Int64, random_.between(1, 2)));
      owner = &graph_.addNode(Op::Loop, {trips, model_.addConstant(Tensor::scalar(DType::Bool, 1))},
                              {{"body", &body}}, results.size());
    } else {
      Graph& other = model_.newGraph();
      for (const Value* result : results) {
        TensorPtr filler = random_.tensor(result->dtype(), Ints(result->rank().value_or(0), 1));
        other.addOutput(model_.addConstant(filler != nullptr ? filler : Tensor::list({})),
                        {"other"});
      }
      owner = &graph_.addNode(Op::If, {flag}, {{"then_branch", &body}, {"else_branch", &other}},
                              results.size());
    }
    for (size_t i = 0; i < results.size(); ++i) {
      body.addOutput(results[i], {"result", rankOnly(results[i]->type)});
      graph_.returnNode().setInput(i, owner->output(i));
    }
  }

  void changeOpset() {
    for (OpsetImport& import : model_.opsets) {
      if (import.domain.empty())
        import.version = std::clamp<int64_t>(import.version + random_.between(-4, 4), 7, 24);
    }
  }

  Model& model_;
  Graph& graph_;
  Random& random_;
  std::vector<Node*> nodes_;
};

}  // namespace

void growFromInputs(Model& model, Random& random) { Mutator(model, random).growFromInputs(); }

void mutate(Model& model, Random& random, int64_t count) {
  Mutator mutator(model, random);
  while (count-- > 0) mutator.mutate();
  if (random.oneIn(10)) mutator.wrapInFunction();
}

}  // namespace onnxopt::testing
