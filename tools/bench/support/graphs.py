"""Builds models whose weights lie in one external file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

Shape = Sequence[int | str]


class Weights:
    """Random float weights, which are written once and may serve several models in `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.path = folder / "weights.data"
        self.random = np.random.default_rng(0)
        self.tensors: dict[str, TensorProto] = {}

    def get(self, name: str, shape: Sequence[int], mean: float) -> TensorProto:
        if name not in self.tensors:
            values = (self.random.random(shape, np.float32) - 0.5) * 0.07 + mean
            tensor = TensorProto(name=name, data_type=TensorProto.FLOAT, dims=shape)
            tensor.data_location = TensorProto.EXTERNAL
            with self.path.open("ab") as data:
                place = {"location": self.path.name, "offset": data.tell(), "length": values.nbytes}
                data.write(values.data)
            for key, value in place.items():
                tensor.external_data.add(key=key, value=str(value))
            self.tensors[name] = tensor
        return self.tensors[name]


class Graph:
    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self.proto = onnx.GraphProto(name="benchmark")

    def input(self, name: str, shape: Shape, dtype: int = TensorProto.FLOAT) -> str:
        self.proto.input.append(helper.make_tensor_value_info(name, dtype, shape))
        return name

    def output(self, value: str, name: str, shape: Shape) -> None:
        self.proto.node.append(helper.make_node("Identity", [value], [name]))
        self.proto.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))

    def op(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        name = f"{op_type}_{len(self.proto.node)}"
        self.proto.node.append(helper.make_node(op_type, inputs, [name], **attributes))
        return name

    def number(self, value: float) -> str:
        return self.op("Constant", value=numpy_helper.from_array(np.array(value, np.float32)))

    def ints(self, *values: int) -> str:
        return self.op("Constant", value=numpy_helper.from_array(np.array(values, np.int64)))

    def weight(self, name: str, *shape: int, mean: float = 0) -> str:
        self.proto.initializer.append(self.weights.get(name, shape, mean))
        return name

    def save(self, name: str) -> Path:
        opsets = [helper.make_opsetid("", 17)]
        path = self.weights.folder / f"{name}.onnx"
        onnx.save(helper.make_model(self.proto, ir_version=8, opset_imports=opsets), path)
        return path
