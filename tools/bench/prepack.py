"""Measures how fast prepack transposes weights, and what packed weights save a server.

Each contender at transposing reads one file of square float32 matrices, writes another and syncs
it. The server runs a BERT with random weights.
"""

import argparse
import multiprocessing
import os
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from support.bert import encoder, random_tokens, with_size_options
from support.graphs import Graph, Weights
from support.harness import (
    argument_parser,
    best_seconds,
    load,
    optimize,
    print_header,
    print_row,
    print_runtime,
)

MODEL = "model.onnx"
DATA = f"{MODEL}.data"
MIB = 2**20
REQUESTS = 15
REQUEST_LENGTH = 32

# Writes DATA into the folder that it is given.
Contender = Callable[[Path], object]


def transposing_model(weights: Weights, side: int, count: int) -> Path:
    """A chain of MatMul(x, Transpose(w)). With a rank of 3, Gemm's transB is no way out."""
    graph = Graph(weights)
    shape: list[int | str] = ["batch", "rows", side]
    x = graph.input("x", shape)
    for index in range(count):
        x = graph.op("MatMul", x, graph.op("Transpose", graph.weight(f"w{index}", side, side)))
    graph.output(x, "y", shape)
    return graph.save("transposes")


def with_cp(data: Path, target: Path) -> None:
    subprocess.run(["cp", data, target / DATA], check=True)


def with_numpy(data: Path, side: int, target: Path) -> None:
    with data.open("rb") as old, (target / DATA).open("wb") as new:
        while (matrix := np.fromfile(old, np.float32, side * side)).size:
            np.ascontiguousarray(matrix.reshape(side, side).T).tofile(new)


def with_onnxopt(onnxopt: Path, model: Path, threads: int, target: Path) -> None:
    optimize(onnxopt, model, target / MODEL, f"--threads={threads}")


def first_matrix(data: Path, side: int) -> np.ndarray:
    return np.fromfile(data, np.float32, side * side).reshape(side, side)


def sync(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())


def processor_seconds() -> float:
    """Of this process and its children."""
    usages = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def time_writing(contender: Contender, target: Path) -> list[float]:
    """Seconds on the clock, and of processor time."""
    shutil.rmtree(target, ignore_errors=True)
    target.mkdir()
    clock, processor = time.perf_counter(), processor_seconds()
    contender(target)
    sync(target / DATA)
    return [time.perf_counter() - clock, processor_seconds() - processor]


def measure_transposing(args: argparse.Namespace, work: Path) -> None:
    weights, target = Weights(work), work / "out"
    model = transposing_model(weights, args.side, args.count)
    sync(weights.path)
    given = first_matrix(weights.path, args.side)
    contenders: list[tuple[str, Contender, np.ndarray]] = [
        ("`cp`, which transposes nothing", partial(with_cp, weights.path), given),
        ("NumPy", partial(with_numpy, weights.path, args.side), given.T),
    ]
    for threads in sorted({1, os.cpu_count() or 1}):
        ours = partial(with_onnxopt, args.onnxopt, model, threads)
        contenders.append((f"`onnxopt --threads={threads}`", ours, given.T))

    gigabytes = weights.path.stat().st_size / 1e9
    print_header("", "GB/s", "GB per CPU second")
    for name, contender, expected in contenders:
        best = np.min([time_writing(contender, target) for _ in range(args.rounds)], axis=0)
        if not np.array_equal(first_matrix(target / DATA, args.side), expected):
            sys.exit(f"{name} wrote something else")
        print_row(name, *(f"{gigabytes / seconds:.2f}" for seconds in best))


def serve(model: Path) -> list[float]:
    """The process's private MiB, and the processor time of a request and of loading."""
    start = time.process_time()
    session = load(model)
    loading = time.process_time() - start
    request = partial(session.run, None, random_tokens([REQUEST_LENGTH], REQUEST_LENGTH))
    [latency] = best_seconds([request], REQUESTS)
    [kibibytes] = re.findall(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())
    return [int(kibibytes) / 1024, latency, loading]


def serve_in_new_process(model: Path) -> list[float]:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(serve, (model,))


def measure_serving(args: argparse.Namespace, work: Path) -> None:
    bert = encoder(Weights(work), args.layers, args.heads)
    constants = bert.save("constants")
    for weight in bert.proto.initializer:
        bert.input(weight.name, weight.dims)
    defaults = bert.save("defaults")

    print_header("Weights", "Private memory", "Latency", "Loading", "Files")
    target = work / "out"
    for name, source, flags in (
        ("Constants", constants, []),
        ("Constants, with `--target`", constants, ["--target=onnxruntime-cpu"]),
        ("Also listed as inputs", defaults, []),
    ):
        model = optimize(args.onnxopt, source, target / MODEL, *flags)
        rounds = [serve_in_new_process(model) for _ in range(args.rounds)]
        memory, latency, loading = np.min(rounds, axis=0)
        size = sum(file.stat().st_size for file in target.iterdir()) / MIB
        times = [f"{1000 * latency:.0f} ms", f"{loading:.2f} s"]
        print_row(name, f"{memory:.0f} MiB", *times, f"{size:.0f} MiB")
        shutil.rmtree(target)


def main() -> None:
    parser = with_size_options(argument_parser(__doc__, rounds=3))
    parser.add_argument("--side", type=int, default=4096, help="rows of each matrix")
    parser.add_argument("--count", type=int, default=8, help="number of matrices")
    args = parser.parse_args()
    print_runtime()
    for measure in (measure_transposing, measure_serving):
        with tempfile.TemporaryDirectory() as work:
            measure(args, Path(work))


if __name__ == "__main__":
    main()
