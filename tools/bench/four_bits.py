"""Measures --precision int4 and int8 beside ONNX Runtime's 4-bit quantizer, on decoders.

Each model is a folder with model.onnx and tokenizer.json. The error is the KL divergence of next
tokens, on text that no converter sees.
"""

import argparse
import logging
import multiprocessing
import re
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from precision import LENGTH, TextModel, size_of
from support.harness import (
    ROOT,
    Feed,
    argument_parser,
    load,
    optimize,
    print_header,
    print_row,
    print_runtime,
)

Converter = Callable[[Path, Path], object]


def quantize_with_peer(source: Path, target: Path, operators: tuple[str, ...]) -> None:
    quantizer = MatMulNBitsQuantizer(
        str(source), block_size=32, accuracy_level=4, op_types_to_quantize=operators
    )
    quantizer.process()
    quantizer.model.save_model_to_file(str(target))


def next_token_feed(model: TextModel) -> Feed:
    """One token behind a prompt's KV cache."""
    _, *cache = model.session.run(None, model.feed([LENGTH]))
    whole = model.feed([LENGTH + 1])
    pasts = [name for name in whole if name.startswith("past_")]
    last = {name: whole[name][:, -1:] for name in ("input_ids", "position_ids") if name in whole}
    return whole | last | dict(zip(pasts, cache, strict=True))


def resident_mib() -> float:
    return int(re.findall(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def measure_loading(path: Path, feed: Feed) -> tuple[float, float]:
    """The seconds that loading takes, and the MiB that the process has grown by after one run."""
    before, start = resident_mib(), time.process_time()
    session = load(path)
    seconds = time.process_time() - start
    session.run(None, feed)
    return seconds, resident_mib() - before


def compare_converters(model: TextModel, args: argparse.Namespace, work: Path) -> None:
    def ours(precision: str, source: Path, target: Path) -> None:
        optimize(args.onnxopt, source, target, "--precision", precision, "--opset", "23")

    converters: dict[str, Converter] = {
        "`--precision int4`": partial(ours, "int4"),
        "`--precision int8`": partial(ours, "int8"),
        "`MatMulNBitsQuantizer`": partial(quantize_with_peer, operators=("MatMul", "Gather")),
    }
    prompt, token, name = model.feed([LENGTH]), next_token_feed(model), model.name
    for index, (title, convert) in enumerate(converters.items()):
        target = work / f"{index}.onnx"
        start = time.perf_counter()
        convert(model.path, target)
        seconds = time.perf_counter() - start
        session = load(target)
        speedups = [model.speedups([session], feed, args.rounds)[0] for feed in (prompt, token)]
        with multiprocessing.get_context("spawn").Pool(1) as fresh:
            load_seconds, resident = fresh.apply(measure_loading, (target, token))
        print_row(
            name,
            title,
            f"{size_of(target) / 2**20:.0f} MiB",
            f"{model.error_of(session):.2g}",
            *(f"{speedup:.2f}x" for speedup in speedups),
            f"{load_seconds:.1f} s",
            f"{resident:.0f} MiB",
            f"{seconds:.0f} s",
        )
        name = ""


def main() -> None:
    parser = argument_parser(__doc__, rounds=10)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--text", type=Path, default=ROOT / "LICENSE", help="of 300 words")
    args = parser.parse_args()
    logging.disable(logging.WARNING)

    print_runtime()
    print_header(
        "Model", "Converter", "Size", "KL", "Prefill", "Token", "Loading", "Resident", "Conversion"
    )
    for folder in args.folders:
        files = (folder / "model.onnx", folder / "tokenizer.json")
        with tempfile.TemporaryDirectory() as work:
            compare_converters(
                TextModel(folder.name, *files, args.text.read_text()), args, Path(work)
            )


if __name__ == "__main__":
    main()
