"""Generates a narrow transformer of any depth, with the clutter that exporters leave."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

WIDTH = 8
HEADS = 2
NODES_PER_LAYER = 87


class Transformer:
    def __init__(self, layers: int) -> None:
        self.model = helper.make_model(
            onnx.GraphProto(name="transformer"),
            ir_version=8,
            opset_imports=[helper.make_opsetid("", 17)],
        )
        self.graph = self.model.graph
        self.random = np.random.default_rng(0)
        self.ids = itertools.count()
        self.ones = self.weight(np.ones(WIDTH))
        # Without this a deep model forgets its input, and a mistake in an early layer with it.
        self.branch_gain = (2 * layers) ** -0.5

        x = "x"
        for _ in range(layers):
            x = self.add_and_normalize(x, self.attention(x))
            x = self.add_and_normalize(x, self.feed_forward(x))
        for values, name in ((self.graph.input, "x"), (self.graph.output, x)):
            shape: list[str | int] = ["batch", "sequence", WIDTH]
            values.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))

    def op(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        name = f"{op_type}_{next(self.ids)}"
        node = self.graph.node.add(op_type=op_type, name=name, input=inputs, output=[f"{name}_out"])
        node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())
        return f"{name}_out"

    def constant(self, value: int | list[int]) -> str:
        return self.op("Constant", value=numpy_helper.from_array(np.array(value, np.int64)))

    def weight(self, values: np.ndarray) -> str:
        name = f"w_{next(self.ids)}"
        self.graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), name))
        return name

    def linear(self, x: str, rows: int, columns: int, gain: float = 1) -> str:
        matrix = self.weight(self.random.normal(0, gain * rows**-0.5, (rows, columns)))
        bias = self.weight(self.random.normal(0, gain / 2, columns))
        return self.op("Add", self.op("MatMul", x, matrix), bias)

    def reshape(self, x: str, *tail: int) -> str:
        """Keeps the first two dimensions, as a traced x.view(*x.shape[:2], ...) does."""
        kept = [self.op("Gather", self.op("Shape", x), self.constant(i), axis=0) for i in (0, 1)]
        parts = [self.op("Unsqueeze", size, self.constant([0])) for size in kept]
        parts += [self.constant([size]) for size in tail]
        return self.op("Reshape", x, self.op("Concat", *parts, axis=0))

    def heads(self, x: str, perm: list[int]) -> str:
        split = self.reshape(self.linear(x, WIDTH, WIDTH), HEADS, WIDTH // HEADS)
        return self.op("Transpose", split, perm=perm)

    def attention(self, x: str) -> str:
        q, k, v = (self.heads(x, perm) for perm in ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]))
        scale = self.op(
            "Sqrt", self.op("Cast", self.constant(WIDTH // HEADS), to=TensorProto.FLOAT)
        )
        scores = self.op("Softmax", self.op("Div", self.op("MatMul", q, k), scale), axis=-1)
        context = self.op("MatMul", self.op("Cast", scores, to=TensorProto.FLOAT), v)
        merged = self.reshape(self.op("Transpose", context, perm=[0, 2, 1, 3]), WIDTH)
        return self.linear(merged, WIDTH, WIDTH, self.branch_gain)

    def feed_forward(self, x: str) -> str:
        hidden = self.op("Relu", self.linear(x, WIDTH, 2 * WIDTH))
        return self.op("Identity", self.linear(hidden, 2 * WIDTH, WIDTH, self.branch_gain))

    def add_and_normalize(self, x: str, y: str) -> str:
        return self.op("LayerNormalization", self.op("Add", x, y), self.op("Identity", self.ones))


def generate_transformer(nodes: int, target: Path) -> None:
    """Writes a model of at least this many nodes, Constant nodes included."""
    layers = -(-nodes // NODES_PER_LAYER)
    target.write_bytes(Transformer(layers).model.SerializeToString())
