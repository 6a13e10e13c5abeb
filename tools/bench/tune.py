"""Measures `onnxopt tune` beside the best of ONNX Runtime's transformer optimizer and quantizers.

Each model is a folder with model.onnx, and with .npz samples in calibration/ and in test/. All
tools see the first, and are timed and judged on the second. The error is the relative L2 error of
the first output, with logits centred. Of the peer's results, the fastest within the error counts,
or else the original. A folder with the error 0 gets only the exact columns.
"""

import argparse
import logging
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import matplotlib
import numpy as np
import onnx
import onnxruntime as ort
from convolutions import centred, quantize_with_peer, samples_in
from matplotlib.figure import Figure
from onnxruntime.quantization import QuantType, quantize_dynamic
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.optimizer import optimize_model
from support.harness import (
    argument_parser,
    best_seconds,
    load,
    print_header,
    print_row,
    print_runtime,
)

# What still counts as rounding.
EXACT = 1e-3
MOST_TIMED_SAMPLES = 4
ARCHITECTURES = ["bert", "gpt2", "vit"]
PICTURE_RANK = 4
TITLES = [
    "Model",
    "`tune`, exact",
    "Peer, exact",
    "Allowed error",
    "`tune`",
    "Error",
    "Peer",
    "Error",
    "With",
]
# Without VNNI, the peer's 8-bit weights can saturate where those of 7 bits do not.
DYNAMIC_SETTINGS = {
    "dynamic": {},
    "dynamic per channel": {"per_channel": True},
    "dynamic in 7 bits": {"per_channel": True, "reduce_range": True},
}


@dataclass(frozen=True)
class Result:
    name: str
    speedup: float = 1
    error: float = 0


@dataclass
class Row:
    model: str
    bound: float
    exact: Result
    exact_peer: Result
    lossy: Result | None = None
    lossy_peer: Result | None = None

    def cells(self) -> list[str]:
        cells = [self.model, f"{self.exact.speedup:.2f}x", f"{self.exact_peer.speedup:.2f}x"]
        if self.lossy is None or self.lossy_peer is None:
            return cells + [""] * (len(TITLES) - len(cells))
        cells.append(f"{self.bound:g}")
        for result in (self.lossy, self.lossy_peer):
            cells += [f"{result.speedup:.2f}x", f"{result.error:.2g}"]
        return [*cells, self.lossy_peer.name]


class Judge:
    def __init__(self, folder: Path, rounds: int) -> None:
        self.original, self.rounds = load(folder / "model.onnx"), rounds
        self.samples = samples_in(folder / "test")
        if not self.samples:
            sys.exit(f"{folder / 'test'} holds no .npz samples")
        self.expected = self.outputs_of(self.original)

    def outputs_of(self, session: ort.InferenceSession) -> np.ndarray:
        name = self.original.get_outputs()[0].name
        outputs = [session.run([name], feed)[0] for feed in self.samples]
        return np.concatenate([centred(name, output).ravel() for output in outputs])

    def sweep(self, session: ort.InferenceSession) -> None:
        for feed in self.samples[:MOST_TIMED_SAMPLES]:
            session.run(None, feed)

    def measure(self, name: str, path: Path) -> Result:
        session = load(path)
        actual, error = self.outputs_of(session), np.inf
        if actual.shape == self.expected.shape:
            error = float(np.linalg.norm(actual - self.expected) / np.linalg.norm(self.expected))
        sweeps = [partial(self.sweep, each) for each in (self.original, session)]
        before, after = best_seconds(sweeps, self.rounds)
        return Result(name, before / after, error)


def fuse(source: Path, architecture: str, target: Path) -> None:
    optimize_model(str(source), architecture, opt_level=0).save_model_to_file(str(target))


def quantize_products(source: Path, settings: dict[str, bool], target: Path) -> None:
    quantize_dynamic(
        source,
        target,
        op_types_to_quantize=["MatMul", "Gemm", "Attention"],
        weight_type=QuantType.QInt8,
        # Shape inference does not see through the fused operators.
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
        **settings,
    )


def quantize_to_four_bits(source: Path, target: Path) -> None:
    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, accuracy_level=4)
    quantizer.process()
    quantizer.model.save_model_to_file(str(target))


def peer_results(folder: Path, judge: Judge, work: Path) -> Iterator[Result]:
    def attempt(name: str, convert: Callable[[Path], None]) -> list[Result]:
        try:
            with redirect_stdout(sys.stderr):
                convert(work / f"{name}.onnx")
            return [judge.measure(name, work / f"{name}.onnx")]
        except Exception as error:  # The runtime's errors share no narrower base.
            print(f"{folder.name}: {name} failed: {error!r:.200}", file=sys.stderr)
            return []

    source = folder / "model.onnx"
    operators = {node.op_type for node in onnx.load(source, load_external_data=False).graph.node}
    sources = {"": source}
    if {"Softmax", "MatMul"} <= operators:
        fused = [
            result
            for kind in ARCHITECTURES
            for result in attempt(f"optimizer as {kind}", partial(fuse, source, kind))
        ]
        yield from fused
        if (best := fastest(fused, EXACT)) in fused:
            sources[f"{best.name}, "] = work / f"{best.name}.onnx"
    for prefix, path in sources.items() if "MatMul" in operators else []:
        for name, settings in DYNAMIC_SETTINGS.items():
            yield from attempt(prefix + name, partial(quantize_products, path, settings))
        yield from attempt(f"{prefix}4 bits", partial(quantize_to_four_bits, path))
    if "Conv" in operators and len(judge.original.get_inputs()[0].shape) == PICTURE_RANK:
        yield from attempt("static", partial(quantize_with_peer, folder))
        yield from attempt(
            "static in 7 bits", partial(quantize_with_peer, folder, reduce_range=True)
        )


def fastest(results: list[Result], bound: float) -> Result:
    allowed = [Result("the original"), *(each for each in results if each.error <= bound)]
    return max(allowed, key=lambda each: each.speedup)


def compare(folder: Path, bound: float, args: argparse.Namespace, work: Path) -> Row:
    judge = Judge(folder, args.rounds)

    def tuned(*flags: str) -> Result:
        target = work / "tuned.onnx"
        how = [f"--inputs={folder / 'calibration'}", "--threads=1", f"--seconds={args.seconds}"]
        command = [args.onnxopt, "tune", folder / "model.onnx", target, "--quiet", *how, *flags]
        subprocess.run(command, check=True)
        return judge.measure("tune", target)

    peers = list(peer_results(folder, judge, work))
    row = Row(folder.name, bound, tuned(), fastest(peers, EXACT))
    if bound:
        row.lossy, row.lossy_peer = tuned(f"--max-error={bound}"), fastest(peers, bound)
    return row


def plot(rows: list[Row], target: Path) -> None:
    series: list[tuple[str, str, list[Result | None]]] = [
        ("tune, within the error", "#0072b2", [row.lossy for row in rows]),
        ("ONNX Runtime's tools, within the error", "#d55e00", [row.lossy_peer for row in rows]),
        ("tune, exact", "#56b4e9", [row.exact for row in rows]),
        ("ONNX Runtime's tools, exact", "#e69f00", [row.exact_peer for row in rows]),
    ]
    with matplotlib.rc_context(fname=Path(__file__).with_name("matplotlibrc")):
        figure = Figure(figsize=(7.5, 1.2 + 0.55 * len(rows)), layout="constrained")
        axes = figure.subplots()
        for index, (label, color, results) in enumerate(series):
            places = np.arange(len(rows)) + 0.2 * (index - 1.5)
            speedups = [result.speedup if result else np.nan for result in results]
            bars = axes.barh(places, speedups, 0.2, color=color, label=label)
            axes.bar_label(bars, fmt="{:.2f}x", padding=2, fontsize=7)
        axes.set_yticks(range(len(rows)), [row.model for row in rows])
        axes.invert_yaxis()
        axes.set_xlabel("Speed-up over the original")
        axes.axvline(1, color="0.6", linewidth=0.8, zorder=0)
        figure.legend(loc="outside upper center", ncols=2, frameon=False)
        figure.savefig(target, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argument_parser(__doc__, rounds=10)
    parser.add_argument("folders", nargs="+", metavar="FOLDER[=ERROR]")
    parser.add_argument("--max-error", type=float, default=0.1, help="for folders without one")
    parser.add_argument("--seconds", type=float, default=240, help="for each search")
    parser.add_argument("--plot", type=Path, help="draw the results in this SVG file")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    print_runtime()
    print_header(*TITLES)
    rows = []
    for word in args.folders:
        folder, _, bound = word.partition("=")
        with tempfile.TemporaryDirectory() as work:
            row = compare(Path(folder), float(bound or args.max_error), args, Path(work))
        rows.append(row)
        print_row(*row.cells())
    if args.plot:
        plot(rows, args.plot)


if __name__ == "__main__":
    main()
