"""Running onnxopt and ONNX Runtime, timing them, and printing tables for the docs."""

import argparse
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnxruntime as ort

ROOT = Path(__file__).resolve().parents[3]
Feed = dict[str, np.ndarray]


def argument_parser(description: str | None, rounds: int | None = None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--onnxopt", type=Path, default=ROOT / "build" / "onnxopt")
    if rounds is not None:
        parser.add_argument("--rounds", type=int, default=rounds, help="the best one counts")
    return parser


def optimize(onnxopt: Path, source: Path, target: Path, *flags: str) -> Path:
    subprocess.run([onnxopt, source, target, "--quiet", *flags], check=True)
    return target


def load(path: Path) -> ort.InferenceSession:
    """On one thread, with the runtime's default optimizations."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return ort.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def best_seconds(jobs: Sequence[Callable[[], object]], rounds: int) -> list[float]:
    """The least processor time of each job. They take turns, so that drift touches all alike."""
    best = [float("inf")] * len(jobs)
    for _ in range(rounds):
        for index, job in enumerate(jobs):
            start = time.process_time()
            result = job()
            best[index] = min(best[index], time.process_time() - start)
            del result  # Closing a session is no part of loading one.
    return best


def checked_error(actual: np.ndarray, expected: np.ndarray, tolerance: float = 1e-4) -> float:
    """The largest difference. Ends the benchmark if rounding cannot explain it."""
    error = float(np.abs(actual - expected).max())
    if not error <= tolerance:
        sys.exit(f"the optimized model's results differ by {error:.1e}")
    return error


def print_runtime() -> None:
    print(f"ONNX Runtime {ort.__version__}")


def print_header(*titles: str) -> None:
    print()
    print_row(*titles)
    print("|---" * len(titles) + "|")


def print_row(*cells: str) -> None:
    print("|" + "".join(f" {cell} |" if cell else " |" for cell in cells), flush=True)
