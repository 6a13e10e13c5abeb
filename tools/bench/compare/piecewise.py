"""Runs a graph in ONNX Runtime a few nodes at a time.

Loading a graph whole takes the runtime more than linear time: too long for a million nodes.
The nodes must be in topological order, and have no subgraphs.
"""

from collections.abc import Callable

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper
from workloads import Feed

PIECE_NODES = 1_000


def declare(name: str, like: np.ndarray) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(like.dtype), None)


def run_piecewise(
    model: onnx.ModelProto, feeds: list[Feed], load: Callable[[bytes], ort.InferenceSession]
) -> list[np.ndarray]:
    """The outputs for each feed in turn."""
    graph = model.graph
    weights = {tensor.name: tensor for tensor in graph.initializer}
    last_read = {name: i for i, node in enumerate(graph.node) for name in node.input}
    last_read |= {value.name: len(graph.node) for value in graph.output}
    states = [dict(feed) for feed in feeds]

    for start in range(0, len(graph.node), PIECE_NODES):
        nodes = graph.node[start : start + PIECE_NODES]
        end = start + len(nodes)
        read = dict.fromkeys(name for node in nodes for name in node.input)
        inputs = [name for name in read if name in states[0]]
        outputs = [name for node in nodes for name in node.output if last_read.get(name, 0) >= end]
        piece = helper.make_graph(
            nodes,
            "piece",
            [declare(name, states[0][name]) for name in inputs],
            [onnx.ValueInfoProto(name=name) for name in outputs],
            [weights[name] for name in read if name in weights],
        )
        versions = {"ir_version": model.ir_version, "opset_imports": model.opset_import}
        session = load(helper.make_model(piece, **versions).SerializeToString())
        for state in states:
            values = session.run(None, {name: state[name] for name in inputs})
            state.update(zip(outputs, values, strict=True))
    return [state[value.name] for state in states for value in graph.output]
