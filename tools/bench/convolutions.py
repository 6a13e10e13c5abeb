"""Measures calibrated --precision int8 beside ONNX Runtime's quantize_static.

Each model is a folder with model.onnx, and with .npz samples in calibration/ and in test/. The
error is the relative L2 error of the first output on the test samples, with logits centred.
"""

import logging
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from onnxruntime import quantization
from support.harness import (
    Feed,
    argument_parser,
    best_seconds,
    load,
    print_header,
    print_row,
    print_runtime,
)

# The peer's scales for each channel need it.
PEERS_OPSET = 13


def samples_in(folder: Path) -> list[Feed]:
    return [dict(np.load(path)) for path in sorted(folder.glob("*.npz"))]


class Reader:
    def __init__(self, folder: Path) -> None:
        self.feeds = iter(samples_in(folder))

    def get_next(self) -> Feed | None:
        return next(self.feeds, None)


def quantize_with_peer(folder: Path, target: Path, reduce_range: bool = False) -> None:
    """In the setting with the least error: per channel, uint8 activations, percentile ranges."""
    logging.disable(logging.WARNING)
    model = onnx.load(folder / "model.onnx")
    if model.opset_import[0].version < PEERS_OPSET:
        model = onnx.version_converter.convert_version(model, PEERS_OPSET)
    onnx.save(model, target)
    del model
    quantization.quant_pre_process(target, target, skip_symbolic_shape=True)
    quantization.quantize_static(
        target,
        target,
        Reader(folder / "calibration"),
        per_channel=True,
        reduce_range=reduce_range,
        activation_type=quantization.QuantType.QUInt8,
        calibrate_method=quantization.CalibrationMethod.Percentile,
    )


def cost_of(command: Sequence[str | Path]) -> list[str]:
    """The wall time, and the peak memory of the largest process."""
    start = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        sys.exit(f"{command[0]} failed")
    return [f"{time.perf_counter() - start:.0f} s", f"{usage.ru_maxrss / 2**20:.1f} GiB"]


def centred(name: str, output: np.ndarray) -> np.ndarray:
    """Logits less their mean, which no softmax sees. Any other output as it is."""
    are_classes = "logit" in name and output.shape[-1] > 1
    return output - output.mean(-1, keepdims=True) if are_classes else output


def outputs_of(session: ort.InferenceSession, samples: Sequence[Feed]) -> np.ndarray:
    outputs = np.concatenate([session.run(None, feed)[0] for feed in samples])
    return centred(session.get_outputs()[0].name, outputs)


def convert(folder: Path, onnxopt: Path, work: Path) -> dict[str, tuple[Path, list[str]]]:
    ours, peers = work / f"{folder.name}.onnx", work / f"{folder.name}-peer.onnx"
    flags = ["--precision=int8", f"--inputs={folder / 'calibration'}"]
    return {
        "onnxopt": (ours, cost_of([onnxopt, folder / "model.onnx", ours, *flags])),
        "`quantize_static`": (peers, cost_of([sys.executable, __file__, folder, "--peer", peers])),
    }


def compare(folder: Path, results: dict[str, tuple[Path, list[str]]], rounds: int) -> None:
    source, samples = folder / "model.onnx", samples_in(folder / "test")
    original = load(source)
    expected = outputs_of(original, samples)
    name = folder.name
    for title, (path, cost) in results.items():
        session = load(path)
        error = np.linalg.norm(outputs_of(session, samples) - expected) / np.linalg.norm(expected)
        runs = [partial(each.run, None, samples[0]) for each in (original, session)]
        before, after = best_seconds(runs, rounds)
        size = path.stat().st_size / source.stat().st_size
        print_row(name, title, f"{before / after:.2f}x", f"{error:.3f}", f"{size:.2f}", *cost)
        name = ""


def main() -> None:
    parser = argument_parser(__doc__, rounds=30)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--peer", type=Path, help="only write the peer's result to this file")
    args = parser.parse_args()
    if args.peer:
        quantize_with_peer(args.folders[0], args.peer)
        return
    with tempfile.TemporaryDirectory() as work:
        # A child starts with its parent's peak memory, so all convert before any model is loaded.
        converted = [convert(folder, args.onnxopt, Path(work)) for folder in args.folders]
        print_runtime()
        print_header("Model", "Converter", "Speed-up", "Error", "Size", "Conversion", "Memory")
        for folder, results in zip(args.folders, converted, strict=True):
            compare(folder, results, args.rounds)


if __name__ == "__main__":
    main()
