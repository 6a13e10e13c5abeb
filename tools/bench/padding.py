"""Measures padding elimination on a BERT with random weights, and on a real sentence encoder.

The encoder takes input_ids, attention_mask and perhaps token_type_ids. Its first output, a vector
per token, is mean-pooled and normalized.
"""

import argparse
import re
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime as ort
from huggingface_hub import hf_hub_download
from support.bert import encoder, random_tokens, with_size_options
from support.graphs import Weights
from support.harness import (
    ROOT,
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
from tokenizers import CompiledTokenizer, Padding, Tokenizer, Truncation

MINI_LM = "Xenova/all-MiniLM-L6-v2"
LENGTH = 128
# Batches of eight rows, of which a quarter, a half and all are real tokens.
ROW_LENGTHS = [[128, 32, 24, 20, 16, 16, 12, 8], [128, 96, 80, 64, 48, 40, 32, 24], [128] * 8]
SENTENCES_PER_BATCH = 16


def real_tokens(tokens: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return np.asarray(tokens[mask == 1])


def sentence_embeddings(tokens: np.ndarray, mask: np.ndarray) -> np.ndarray:
    sums = (tokens * mask[..., None]).sum(axis=1)
    return np.asarray(sums / np.linalg.norm(sums, axis=1, keepdims=True))


def load_both(onnxopt: Path, model: Path, pad_id: int, work: Path) -> list[ort.InferenceSession]:
    """The model as it is, and with its padding eliminated."""
    flags = ["--passes=mark-padding,default", f"--pad-id={pad_id}", "--padding-density=1"]
    return [load(model), load(optimize(onnxopt, model, work / "packed.onnx", *flags))]


def compare(
    models: list[ort.InferenceSession],
    feeds: list[Feed],
    result_of: Callable[[np.ndarray, np.ndarray], np.ndarray],
    rounds: int,
) -> list[str]:
    """The density, and the second model's speed-up and error. Each batch gives its best round."""
    seconds, error = np.zeros(2), 0.0
    for feed in feeds:
        runs = [partial(model.run, None, feed) for model in models]
        expected, actual = (result_of(run()[0], feed["attention_mask"]) for run in runs)
        error = max(error, checked_error(actual, expected))
        seconds += best_seconds(runs, rounds)
    density = np.concatenate([feed["attention_mask"].ravel() for feed in feeds]).mean()
    return [f"{density:.0%}", f"{seconds[0] / seconds[1]:.2f}x", f"{error:.1e}"]


def measure_bert(args: argparse.Namespace, work: Path) -> None:
    source = encoder(Weights(work), args.layers, args.heads).save("bert")
    models = load_both(args.onnxopt, source, 0, work)
    name = f"BERT, {args.layers} layers of {args.heads} heads"
    for lengths in ROW_LENGTHS:
        figures = compare(models, [random_tokens(lengths, LENGTH)], real_tokens, args.rounds)
        print_row(name, f"{len(lengths)} x {LENGTH} tokens", *figures)
        name = ""


def read_sentences(path: Path) -> list[str]:
    text = " ".join(path.read_text().split())
    return [sentence for sentence in re.split(r"(?<=[.;:!?]) ", text) if len(sentence.split()) > 2]


def tokenize(tokenizer: CompiledTokenizer, sentences: list[str], inputs: set[str]) -> Feed:
    rows = tokenizer.encode_batch(sentences)
    feed = {
        "input_ids": [row.ids for row in rows],
        "attention_mask": [row.attention_mask for row in rows],
        "token_type_ids": [row.type_ids for row in rows],
    }
    return {name: np.array(values, np.int64) for name, values in feed.items() if name in inputs}


def measure_sentence_encoder(args: argparse.Namespace, work: Path) -> None:
    model, vocabulary = args.encoder or [
        hf_hub_download(MINI_LM, name) for name in ("onnx/model.onnx", "tokenizer.json")
    ]
    models = load_both(args.onnxopt, Path(model), args.pad_id, work)
    inputs = {value.name for value in models[0].get_inputs()}
    settings = Tokenizer.from_file(vocabulary)
    settings.padding = Padding(pad_id=args.pad_id)
    settings.truncation = Truncation(max_length=LENGTH)
    tokenizer = settings.compile()

    def figures(texts: list[str]) -> list[str]:
        starts = range(0, len(texts), SENTENCES_PER_BATCH)
        feeds = [tokenize(tokenizer, texts[i : i + SENTENCES_PER_BATCH], inputs) for i in starts]
        return compare(models, feeds, sentence_embeddings, args.rounds)

    sentences = read_sentences(args.text)
    batches = f"{len(sentences)} sentences in batches of {SENTENCES_PER_BATCH}"
    print_row(model if args.encoder else MINI_LM, batches, *figures(sentences))
    print_row("", "The same, sorted by length", *figures(sorted(sentences, key=len)))


def main() -> None:
    parser = with_size_options(argument_parser(__doc__, rounds=3))
    parser.add_argument(
        "--encoder", nargs=2, metavar=("MODEL", "TOKENIZER"), help=f"in place of {MINI_LM}"
    )
    parser.add_argument("--pad-id", type=int, default=0, help="of that encoder")
    parser.add_argument("--text", type=Path, default=ROOT / "LICENSE", help="its sentences")
    args = parser.parse_args()
    print_runtime()
    print_header("Model", "Input", "Density", "Speed-up", "Largest error")
    for measure in (measure_bert, measure_sentence_encoder):
        with tempfile.TemporaryDirectory() as work:
            measure(args, Path(work))


if __name__ == "__main__":
    main()
