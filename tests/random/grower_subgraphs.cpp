// The Grower's control flow. Bodies are grown like any graph, and capture from the pool.

#include "ir/ops/operands.h"
#include "tests/random/annotations.h"
#include "tests/random/grower.h"

namespace onnxopt::testing {

Value* Grower::growWithin(Graph& body, Value* x) {
  std::vector<Value*> pool = pool_;
  pool.insert(pool.end(), body.inputs().begin(), body.inputs().end());
  Builder builder(body);
  const DType dtype = x->dtype();
  for (int64_t steps = random_.between(0, 3); steps > 0; --steps)
    x = Grower(builder, random_, pool).grow(x);
  return x->dtype() == dtype ? x : builder.cast(x, dtype);
}

Value* Grower::condition(Builder& builder, Value* x) {
  if (random_.oneIn(4)) return builder.scalar(DType::Bool, random_.between(0, 1));
  const bool bySize = random_.oneIn(2);
  Value* number = bySize ? builder.create(Op::Size, {x})
                         : builder.reduce(Op::ReduceSum, builder.cast(x, DType::Float), {}, false);
  Value* bound = builder.scalar(number->dtype(), bySize ? random_.among({0, 1, 6, 24}) : 0.125);
  Value* truth = builder.create(random_.among({Op::Less, Op::Greater}), {number, bound});
  return random_.oneIn(4) ? builder.create(Op::Not, {truth}) : truth;
}

Value* Grower::branch(Value* x) {
  // Before opset 11, both branches must give the same shapes.
  if (b_.opset() < 11) return x;
  const size_t count = random_.between(1, 2);
  Attributes branches;
  for (const char* name : {"then_branch", "else_branch"}) {
    Graph& body = b_.model().newGraph();
    for (size_t i = 0; i < count; ++i) addDeclaredOutput(body, growWithin(body, x));
    branches.push_back({name, &body});
  }
  return pickOutput(b_.createNode(Op::If, {condition(b_, x)}, branches, count));
}

/// What it carries may change its shape on each trip.
Value* Grower::loop(Value* x) {
  if (b_.opset() < 11) return x;
  Graph& body = b_.model().newGraph();
  Value* trip = addDeclaredInput(body, "trip", {DType::Int64, Dims()});
  Value* more = addDeclaredInput(body, "more", {DType::Bool, Dims()});
  Value* carried = addDeclaredInput(body, "carried", {x->dtype()});
  carried->type = x->type;
  Builder builder(body);
  addDeclaredOutput(body, random_.oneIn(3) ? condition(builder, carried) : more);
  addDeclaredOutput(body, growWithin(body, carried));
  const bool stacks = random_.oneIn(2);
  if (stacks) addDeclaredOutput(body, growWithin(body, random_.among({x, carried, trip})));

  // What is stacked in no trips has a shape that the runtime makes up.
  Value* trips = stacks || x->rank() == 0 || random_.oneIn(2)
                     ? b_.scalar(DType::Int64, random_.between(stacks ? 1 : 0, 3))
                     : b_.squeeze(dimension(x, random_.below(*x->rank())), {0});
  Value* starts = stacks ? b_.scalar(DType::Bool, 1) : condition(b_, x);
  return pickOutput(b_.createNode(Op::Loop, {trips, starts, x}, {{"body", &body}}, stacks ? 2 : 1));
}

Value* Grower::scan(Value* x) {
  if (b_.opset() < 11) return x;
  const int64_t axis = random_.below(*x->rank());
  Type slice = x->type;
  slice.shape->erase(slice.shape->begin() + axis);
  Value* initial = b_.reduce(Op::ReduceSum, x, {axis}, false);

  Graph& body = b_.model().newGraph();
  Value* state = addDeclaredInput(body, "state", rankOnly(slice).type);
  Value* element = addDeclaredInput(body, "element", rankOnly(slice).type);
  state->type = element->type = slice;
  Value* next = Builder(body).create(random_.among({Op::Add, Op::Sub}), {element, state});
  addDeclaredOutput(body, next);
  addDeclaredOutput(body, growWithin(body, random_.among({element, state, next})));
  return pickOutput(b_.createNode(Op::Scan, {initial, x},
                                  {{"body", &body},
                                   {"num_scan_inputs", int64_t{1}},
                                   {"scan_input_axes", Ints{withRandomSign(axis, *x->rank())}},
                                   {"scan_input_directions", Ints{random_.between(0, 1)}},
                                   {"scan_output_axes", Ints{random_.among({0, -1})}},
                                   {"scan_output_directions", Ints{random_.between(0, 1)}}},
                                  2));
}

}  // namespace onnxopt::testing
