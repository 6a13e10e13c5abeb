"""Measures how much faster published models run after onnxopt, beside onnxsim and onnxslim.

Each model is a folder with model.onnx, as `optimum-cli export onnx` writes it. Text models get 128
tokens and image models one picture of 224 x 224. The peers' results are kept for the next run.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime as ort
from support.harness import (
    Feed,
    argument_parser,
    best_seconds,
    checked_error,
    load,
    optimize,
    print_header,
    print_row,
    print_runtime,
)

PEERS = {"onnxsim": ["--no-certify"], "onnxslim": []}
TOKENS, CACHED_TOKENS, PICTURE = 128, 1000, (1, 3, 224, 224)
LAST_LOGITS = "--slice-output=logits=:,-1:"


@dataclass(frozen=True)
class Request:
    title: str
    tokens: int = TOKENS
    past: int = 0
    flags: tuple[str, ...] = ()


DECODER_REQUESTS = [
    Request("prompt"),
    Request("prompt, `--slice-output`", flags=(LAST_LOGITS,)),
    Request("next token", 1, CACHED_TOKENS),
    Request("next token, `--opset 23`", 1, CACHED_TOKENS, ("--opset=23",)),
]


def feed_for(session: ort.InferenceSession, request: Request) -> Feed:
    rng = np.random.default_rng(0)
    ids = rng.integers(1000, 2000, (1, request.tokens))
    known: Feed = {
        "input_ids": ids,
        "attention_mask": np.ones((1, request.past + request.tokens), np.int64),
        "token_type_ids": np.zeros_like(ids),
        "position_ids": request.past + np.arange(request.tokens)[None],
        "pixel_values": rng.standard_normal(PICTURE, np.float32),
    }
    return {
        x.name: known[x.name]
        if x.name in known
        else rng.standard_normal((1, x.shape[1], request.past, x.shape[3]), np.float32)
        for x in session.get_inputs()
    }


def result_of_peer(peer: str, folder: Path) -> Path:
    target = Path(os.environ["ONNXOPT_BENCH_CACHE"], "latency", f"{folder.name}-{peer}.onnx")
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        command: list[str | Path] = [
            Path(sys.executable).with_name(peer),
            *PEERS[peer],
            folder / "model.onnx",
            target,
        ]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return target


def measure(folder: Path, args: argparse.Namespace, work: Path) -> None:
    original = load(folder / "model.onnx")
    peers = [load(result_of_peer(peer, folder)) for peer in PEERS]
    is_decoder = any(x.name.startswith("past_") for x in original.get_inputs())
    for request in DECODER_REQUESTS if is_decoder else [Request("")]:
        ours = load(optimize(args.onnxopt, folder / "model.onnx", work / "m.onnx", *request.flags))
        feed = feed_for(original, request)
        expected = original.run(None, feed)[0]
        if LAST_LOGITS in request.flags:
            expected = expected[:, -1:]
        checked_error(ours.run(None, feed)[0], expected, 1e-3 * float(np.abs(expected).max()))
        sessions = [original, ours, *([] if request.flags else peers)]
        before, *after = best_seconds([partial(s.run, None, feed) for s in sessions], args.rounds)
        ratios = [f"{before / seconds:.2f}x" for seconds in after]
        ratios += [""] * (1 + len(PEERS) - len(ratios))
        print_row(folder.name, request.title, f"{1000 * before:.0f} ms", *ratios)


def main() -> None:
    parser = argument_parser(__doc__, rounds=10)
    parser.add_argument("folders", type=Path, nargs="+")
    args = parser.parse_args()
    print_runtime()
    print_header("Model", "Request", "Original", "onnxopt", *PEERS)
    for folder in args.folders:
        with tempfile.TemporaryDirectory() as work:
            measure(folder, args, Path(work))


if __name__ == "__main__":
    main()
