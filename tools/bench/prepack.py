"""Measures how fast prepack transposes weights, beside copying them and beside NumPy.

Each contender reads one file of square float32 matrices and writes another, and syncs it.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np  # type: ignore[import-not-found, unused-ignore]
import onnx  # type: ignore[import-not-found, unused-ignore]
from onnx import TensorProto, helper

ROOT = Path(__file__).resolve().parents[2]
DATA = "model.onnx.data"


def write_model(folder: Path, side: int, count: int) -> None:
    """A chain of MatMul(x, Transpose(w)), with its weights in one external file."""
    size = side * side * 4
    nodes, weights = [], []
    generator = np.random.default_rng(0)
    with (folder / DATA).open("wb") as data:
        for i in range(count):
            generator.random((side, side), np.float32).tofile(data)
            weight = TensorProto(name=f"w{i}", data_type=TensorProto.FLOAT, dims=[side, side])
            weight.data_location = TensorProto.EXTERNAL
            for key, value in (
                ("location", DATA),
                ("offset", i * size),
                ("length", size),
            ):
                weight.external_data.add(key=key, value=str(value))
            weights.append(weight)
            nodes.append(helper.make_node("Transpose", [f"w{i}"], [f"t{i}"]))
            nodes.append(helper.make_node("MatMul", [f"x{i}", f"t{i}"], [f"x{i + 1}"]))
        os.fsync(data.fileno())
    first, last = (
        helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, ["batch", "rows", side])
        for i in (0, count)
    )
    graph = helper.make_graph(nodes, "transposes", [first], [last], weights)
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, folder / "model.onnx")


def with_cp(source: Path, target: Path) -> None:
    subprocess.run(["cp", source / DATA, target / DATA], check=True)


def with_numpy(side: int, source: Path, target: Path) -> None:
    with (source / DATA).open("rb") as old, (target / DATA).open("wb") as new:
        while (matrix := np.fromfile(old, np.float32, side * side)).size:
            np.ascontiguousarray(matrix.reshape(side, side).T).tofile(new)


def with_onnxopt(tool: Path, threads: int, source: Path, target: Path) -> None:
    models = [str(folder / "model.onnx") for folder in (source, target)]
    subprocess.run([str(tool), *models, "--quiet", f"--threads={threads}"], check=True)


def first_matrix(folder: Path, side: int) -> np.ndarray:
    return np.fromfile(folder / DATA, np.float32, side * side).reshape(side, side)


def measure(contender: Callable[[Path, Path], None], source: Path, target: Path) -> list[float]:
    """Seconds on the clock, and of processor time."""
    shutil.rmtree(target, ignore_errors=True)
    target.mkdir()
    clock, processor = time.perf_counter(), sum(os.times()[:4])
    contender(source, target)
    with (target / DATA).open("rb") as data:
        os.fsync(data.fileno())
    return [time.perf_counter() - clock, sum(os.times()[:4]) - processor]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--onnxopt", type=Path, default=ROOT / "build" / "onnxopt")
    parser.add_argument("--side", type=int, default=4096, help="rows of each matrix")
    parser.add_argument("--count", type=int, default=16, help="number of matrices")
    parser.add_argument("--rounds", type=int, default=3, help="the best one counts")
    args = parser.parse_args()
    contenders: dict[str, Callable[[Path, Path], None]] = {
        "cp": with_cp,
        "NumPy": partial(with_numpy, args.side),
    }
    for threads in sorted({1, os.cpu_count() or 1}):
        contenders[f"onnxopt --threads={threads}"] = partial(with_onnxopt, args.onnxopt, threads)

    with tempfile.TemporaryDirectory() as work:
        source, target = Path(work) / "in", Path(work) / "out"
        source.mkdir()
        write_model(source, args.side, args.count)
        gigabytes = (source / DATA).stat().st_size / 1e9
        print(f"{gigabytes:.2f} GB in {args.count} matrices of {args.side} x {args.side}\n")
        print("| | GB/s | GB per CPU second |\n|---|---|---|")
        for name, contender in contenders.items():
            rounds = [measure(contender, source, target) for _ in range(args.rounds)]
            given, written = (
                first_matrix(source, args.side),
                first_matrix(target, args.side),
            )
            if not np.array_equal(written, given if name == "cp" else given.T):
                sys.exit(f"{name} wrote something else")
            clock, processor = np.min(rounds, axis=0)
            print(
                f"| {name} | {gigabytes / clock:.2f} | {gigabytes / processor:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
