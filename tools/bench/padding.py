"""Measures padding elimination on a sentence encoder, with real sentences of mixed length.

It needs numpy, onnxruntime and tokenizers 0.x. The model takes input_ids, attention_mask and
perhaps token_type_ids. Its first output, a vector per token, is mean-pooled and normalized.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime as ort
from tokenizers import Tokenizer

ROOT = Path(__file__).resolve().parents[2]
TOLERANCE = 1e-5
Feed = dict[str, np.ndarray]


def read_sentences(path: Path) -> list[str]:
    text = " ".join(path.read_text().split())
    return [sentence for sentence in re.split(r"(?<=[.;:!?]) ", text) if len(sentence.split()) > 2]


def tokenize(tokenizer: Tokenizer, sentences: list[str], inputs: set[str]) -> Feed:
    rows = tokenizer.encode_batch(sentences)
    feed = {
        "input_ids": [row.ids for row in rows],
        "attention_mask": [row.attention_mask for row in rows],
        "token_type_ids": [row.type_ids for row in rows],
    }
    return {name: np.array(values, np.int64) for name, values in feed.items() if name in inputs}


def load(path: Path) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    return ort.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


def embed(model: ort.InferenceSession, feed: Feed) -> tuple[np.ndarray, float]:
    """The sentences' embeddings, and the processor time that the model took."""
    start = time.process_time()
    tokens = model.run(None, feed)[0]
    seconds = time.process_time() - start
    sums = (tokens * feed["attention_mask"][..., None]).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True), seconds


def compare(
    models: list[ort.InferenceSession], feeds: list[Feed], rounds: int
) -> tuple[float, float]:
    """The second model's speed-up and largest error. Each batch counts with its best round."""
    seconds, error = np.zeros(2), 0.0
    for feed in feeds:
        runs = [[embed(model, feed) for model in models] for _ in range(rounds)]
        seconds += np.min([[taken for _, taken in run] for run in runs], axis=0)
        (expected, _), (actual, _) = runs[0]
        error = float(np.max([error, np.abs(actual - expected).max()]))
    return seconds[0] / seconds[1], error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("tokenizer", type=Path, help="the model's tokenizer.json")
    parser.add_argument("--text", type=Path, default=ROOT / "LICENSE", help="the sentences")
    parser.add_argument("--onnxopt", type=Path, default=ROOT / "build" / "onnxopt")
    parser.add_argument("--pad-id", type=int, default=0)
    parser.add_argument("--batch", type=int, default=16, help="sentences in a batch")
    parser.add_argument("--rounds", type=int, default=3, help="the best one counts")
    args = parser.parse_args()

    original = load(args.model)
    inputs = {value.name for value in original.get_inputs()}
    tokenizer = Tokenizer.from_file(str(args.tokenizer))
    tokenizer.enable_padding(pad_id=args.pad_id)
    tokenizer.enable_truncation(128)
    sentences = read_sentences(args.text)

    def batches(texts: list[str]) -> list[Feed]:
        starts = range(0, len(texts), args.batch)
        return [tokenize(tokenizer, texts[i : i + args.batch], inputs) for i in starts]

    with tempfile.TemporaryDirectory() as work:
        result = Path(work) / "packed.onnx"
        flags = [
            "--passes=mark-padding,default",
            f"--pad-id={args.pad_id}",
            "--padding-density=1",
        ]
        subprocess.run([args.onnxopt, args.model, result, *flags, "--verify"], check=True)
        packed = load(result)

    print(f"\n{len(sentences)} sentences in batches of {args.batch}\n")
    print("| Sentences | Density | Speed-up | Largest error |\n|---|---|---|---|")
    orders = {"as they come": sentences, "sorted by length": sorted(sentences, key=len)}
    for order, texts in orders.items():
        feeds = batches(texts)
        density = np.concatenate([feed["attention_mask"].ravel() for feed in feeds]).mean()
        speedup, error = compare([original, packed], feeds, args.rounds)
        print(f"| {order} | {density:.0%} | {speedup:.2f}x | {error:.1e} |", flush=True)
        if not error <= TOLERANCE:
            sys.exit("the embeddings differ")


if __name__ == "__main__":
    main()
