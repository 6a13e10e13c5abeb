"""Measures the time and memory of --precision int4 on a generated decoder with random weights.

Memory is the peak of onnxopt's and its children's anonymous pages, so it leaves out mapped files.
"""

import contextlib
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from onnx import TensorProto
from support.graphs import Graph, Weights
from support.harness import argument_parser, print_header, print_row

WIDTH, HIDDEN, VOCABULARY, LENGTH = 2048, 5632, 32000, 128


def add_layer(graph: Graph, x: str, name: str, mask: str) -> str:
    def linear(value: str, role: str, inputs: int = WIDTH, outputs: int = WIDTH) -> str:
        return graph.op("MatMul", value, graph.weight(f"{name}.{role}", inputs, outputs))

    def norm(value: str, role: str) -> str:
        return graph.op("LayerNormalization", value, graph.weight(f"{name}.{role}", WIDTH, mean=1))

    normal = norm(x, "attention_norm")
    query, key, value = (linear(normal, role) for role in "qkv")
    scores = graph.op("MatMul", query, graph.op("Transpose", key, perm=[0, 2, 1]))
    scores = graph.op("Add", graph.op("Mul", scores, graph.number(WIDTH**-0.5)), mask)
    x = graph.op("Add", x, linear(graph.op("MatMul", graph.op("Softmax", scores), value), "o"))
    normal = norm(x, "mlp_norm")
    gate, up = (linear(normal, role, outputs=HIDDEN) for role in ("gate", "up"))
    hidden = graph.op("Mul", graph.op("Mul", gate, graph.op("Sigmoid", gate)), up)
    return graph.op("Add", x, linear(hidden, "down", inputs=HIDDEN))


def write_decoder(weights: Weights, layers: int) -> Path:
    graph = Graph(weights)
    ids = graph.input("input_ids", ["batch", LENGTH], TensorProto.INT64)
    x = graph.op("Gather", graph.weight("table", VOCABULARY, WIDTH), ids)
    everywhere = graph.op("Expand", graph.number(-np.inf), graph.ints(LENGTH, LENGTH))
    mask = graph.op("Trilu", everywhere, graph.op("Squeeze", graph.ints(1)))
    for layer in range(layers):
        x = add_layer(graph, x, f"layer{layer}", mask)
    x = graph.op("LayerNormalization", x, graph.weight("norm", WIDTH, mean=1))
    logits = graph.op("MatMul", x, graph.weight("head", WIDTH, VOCABULARY))
    graph.output(logits, "logits", ["batch", LENGTH, VOCABULARY])
    return graph.save("model")


def anonymous_mib(pid: int) -> float:
    """Of a process and its descendants, with each shared page counted once."""
    total = 0.0
    with contextlib.suppress(OSError):
        rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
        total += sum(int(kib) / 1024 for kib in re.findall(r"Pss_Anon:\s*(\d+)", rollup))
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        total += sum(anonymous_mib(int(child)) for child in children)
    return total


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--layers", type=int, default=37, help="each has 51 million weights")
    parser.add_argument("--samples", type=int, default=12, help=f"each has {LENGTH} random tokens")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        weights = Weights(work)
        model = write_decoder(weights, args.layers)
        (work / "samples").mkdir()
        for index in range(args.samples):
            ids = weights.random.integers(VOCABULARY, size=(1, LENGTH))
            np.savez(work / "samples" / f"{index}.npz", input_ids=ids)
        flags = ["--precision=int4", "--opset=21", f"--inputs={work}/samples", "--verify=false"]
        start, peak = time.perf_counter(), 0.0
        with subprocess.Popen([args.onnxopt, model, work / "out.onnx", "--quiet", *flags]) as run:
            while run.poll() is None:
                peak = max(peak, anonymous_mib(run.pid))
                time.sleep(0.1)
        seconds = time.perf_counter() - start
        if run.returncode != 0:
            sys.exit(run.returncode)
        before = weights.path.stat().st_size
        after = sum(file.stat().st_size for file in work.glob("out.onnx*"))
    print_header("Weights", "Before", "After", "Time", "Memory")
    print_row(
        f"{before / 4e9:.2f} billion",
        *(f"{size / 2**20:,.0f} MiB" for size in (before, after)),
        f"{seconds:.0f} s",
        f"{peak:,.0f} MiB",
    )


if __name__ == "__main__":
    main()
