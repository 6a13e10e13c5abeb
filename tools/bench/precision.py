"""Measures --precision beside ONNX Runtime's converters, on text models.

Each model is a folder with model.onnx and tokenizer.json. The error is 1 - cosine of the sentence
embeddings for an encoder, the KL divergence of next tokens for a decoder, and the squared relative
error of the logits for a classifier.
"""

import argparse
import logging
import tempfile
import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
from huggingface_hub import hf_hub_download
from onnxruntime.quantization import QuantType, quantize_dynamic
from onnxruntime.transformers.float16 import convert_float_to_float16
from support.harness import (
    ROOT,
    Feed,
    argument_parser,
    best_seconds,
    load,
    optimize,
    print_header,
    print_row,
    print_runtime,
)
from tokenizers import Tokenizer, Truncation

MINI_LM = "Xenova/all-MiniLM-L6-v2"
LENGTH = 128
PADDED_LENGTHS = [128, 96, 80, 64, 56, 40, 28, 20]
WORDS_BETWEEN_ROWS = 150
ELIMINATE_PADDING = ["--passes=mark-padding,default", "--padding-mask=attention_mask"]


class TextModel:
    def __init__(self, name: str, path: Path, tokenizer: Path, text: str) -> None:
        self.name, self.path, self.tokenizer, self.words = name, path, tokenizer, text.split()
        self.session = load(path)
        self.is_decoder = any(x.name.startswith("past_") for x in self.session.get_inputs())
        self.sample = self.feed([2 * LENGTH] if self.is_decoder else PADDED_LENGTHS)
        self.expected = self.session.run(None, self.sample)[0].astype(float)

    def feed(self, lengths: Sequence[int]) -> Feed:
        """Rows of text with these numbers of tokens, padded on the right, after an empty cache."""
        ids = np.zeros((len(lengths), max(lengths)), np.int64)
        settings = Tokenizer.from_file(str(self.tokenizer))
        settings.padding = None
        for row, length in enumerate(lengths):
            settings.truncation = Truncation(max_length=length)
            text = " ".join(self.words[row * WORDS_BETWEEN_ROWS :][:length])
            ids[row, :length] = settings.compile().encode_batch([text])[0].ids
        positions = np.zeros_like(ids) + np.arange(ids.shape[1])
        known = {
            "input_ids": ids,
            "attention_mask": (positions < np.array(lengths)[:, None]).astype(np.int64),
            "token_type_ids": np.zeros_like(ids),
            "position_ids": positions,
        }
        return {
            x.name: known[x.name]
            if x.name in known
            else np.zeros((len(lengths), x.shape[1], 0, x.shape[3]), np.float32)
            for x in self.session.get_inputs()
        }

    def error_of(self, session: ort.InferenceSession) -> float:
        actual, expected = session.run(None, self.sample)[0].astype(float), self.expected
        if self.is_decoder:
            p, q = (x - x.max(-1, keepdims=True) for x in (expected, actual))
            p, q = (x - np.log(np.exp(x).sum(-1, keepdims=True)) for x in (p, q))
            return float((np.exp(p) * (p - q)).sum(-1).mean())
        if expected.ndim == 2:
            return float(np.square(actual - expected).sum() / np.square(expected).sum())
        a, b = ((x * self.sample["attention_mask"][..., None]).sum(1) for x in (actual, expected))
        cosines = (a * b).sum(1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
        return float(1 - cosines.mean())

    def speedups(
        self, sessions: Sequence[ort.InferenceSession], feed: Feed, rounds: int
    ) -> list[float]:
        runs = [partial(session.run, None, feed) for session in (self.session, *sessions)]
        original, *others = best_seconds(runs, rounds)
        return [original / seconds for seconds in others]


def size_of(path: Path) -> int:
    return sum(file.stat().st_size for file in path.parent.glob(f"{path.name}*"))


def quantize_with_peer(source: Path, target: Path, per_channel: bool) -> None:
    quantize_dynamic(
        source,
        target,
        weight_type=QuantType.QInt8,
        per_channel=per_channel,
        reduce_range=per_channel,
    )


def halve_with_peer(source: Path, target: Path) -> None:
    onnx.save(convert_float_to_float16(onnx.load(source), keep_io_types=True), target)


def compare_converters(model: TextModel, args: argparse.Namespace, work: Path) -> None:
    def ours(precision: str, source: Path, target: Path) -> None:
        optimize(args.onnxopt, source, target, "--precision", precision)

    converters: dict[str, Callable[[Path, Path], None]] = {
        "`--precision int8`": partial(ours, "int8"),
        "`quantize_dynamic`": partial(quantize_with_peer, per_channel=False),
        "the same, per channel in 7 bits": partial(quantize_with_peer, per_channel=True),
        "`--precision fp16`": partial(ours, "fp16"),
        "`convert_float_to_float16`": halve_with_peer,
    }
    name = model.name
    for index, (title, convert) in enumerate(converters.items()):
        target = work / f"{index}.onnx"
        start = time.perf_counter()
        convert(model.path, target)
        seconds = time.perf_counter() - start
        try:
            session = load(target)
        except Exception:  # The runtime's errors share no narrower base.
            error, speed = "does not load", ""
        else:
            error = f"{model.error_of(session):.2g}"
            speed = f"{model.speedups([session], model.feed([LENGTH]), args.rounds)[0]:.2f}x"
        size = size_of(target) / size_of(model.path)
        print_row(name, title, error, f"{size:.2f}", speed, f"{seconds:.2f} s")
        name = ""


def measure_padding(model: TextModel, args: argparse.Namespace, work: Path) -> list[str]:
    int8, padding = ["--precision=int8"], [*ELIMINATE_PADDING, "--padding-density=1"]
    sessions = [
        load(optimize(args.onnxopt, model.path, work / f"padded{index}.onnx", *flags))
        for index, flags in enumerate((padding, int8, padding + int8))
    ]
    speedups = model.speedups(sessions, model.sample, max(args.rounds // 2, 1))
    return [model.name, *(f"{x:.2f}x" for x in speedups), f"{model.error_of(sessions[-1]):.2g}"]


def main() -> None:
    parser = argument_parser(__doc__, rounds=5)
    parser.add_argument("folders", type=Path, nargs="*", help=f"in place of {MINI_LM}")
    parser.add_argument("--text", type=Path, default=ROOT / "LICENSE", help="of 1,200 words")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    warnings.simplefilter("ignore")
    files = {f.name: [f / "model.onnx", f / "tokenizer.json"] for f in args.folders} or {
        MINI_LM: [Path(hf_hub_download(MINI_LM, f)) for f in ("onnx/model.onnx", "tokenizer.json")]
    }

    print_runtime()
    print_header("Model", "Converter", "Error", "Size", "Speed-up", "Conversion")
    padded = []
    for name, (path, tokenizer) in files.items():
        model = TextModel(name, path, tokenizer, args.text.read_text())
        with tempfile.TemporaryDirectory() as work:
            compare_converters(model, args, Path(work))
            if not model.is_decoder:
                padded.append(measure_padding(model, args, Path(work)))
    print_header("Model", "Padding eliminated", "int8", "Both", "Error of both")
    for row in padded:
        print_row(*row)


if __name__ == "__main__":
    main()
