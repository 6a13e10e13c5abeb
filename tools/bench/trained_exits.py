"""Fits exit ramps to a trained text classifier, and measures what padded batches then cost.

Each ramp is a linear classifier of a layer's first token, and learns the last layer's answers, so
the text needs no labels. Separate sentences fit the ramps, choose the thresholds and are timed.
"""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from padding import tokenize
from support.harness import (
    Feed,
    argument_parser,
    best_seconds,
    load,
    optimize,
    print_header,
    print_row,
    print_runtime,
)
from tokenizers import Padding, Tokenizer, Truncation

LONGEST_ROW = 48
ROWS_PER_BATCH = 16
RIDGE_PENALTY = 300


def batches_of(sentences: list[str], vocabulary: Path) -> list[Feed]:
    settings = Tokenizer.from_file(str(vocabulary))
    settings.padding = Padding(pad_id=0)
    settings.truncation = Truncation(max_length=LONGEST_ROW)
    tokenizer = settings.compile()
    starts = range(0, len(sentences), ROWS_PER_BATCH)
    inputs = {"input_ids", "attention_mask"}
    return [tokenize(tokenizer, sentences[i : i + ROWS_PER_BATCH], inputs) for i in starts]


def tap_first_tokens(graph: onnx.GraphProto, suffix: str) -> list[str]:
    """Adds a value for the first token after each layer but the last, and returns their names."""
    layers = [node.output[0] for node in graph.node if node.name.endswith(suffix)][:-1]
    graph.initializer.append(numpy_helper.from_array(np.array(0, np.int64), "first_position"))
    taps = [f"first_token_{index + 1}" for index in range(len(layers))]
    for layer, tap in zip(layers, taps, strict=True):
        graph.node.append(helper.make_node("Gather", [layer, "first_position"], [tap], axis=1))
    return taps


def fit(features: np.ndarray, logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The weights and bias of a ridge regression."""
    mean, scale = features.mean(axis=0), features.std(axis=0) + 1e-6
    x = ((features - mean) / scale).astype(np.float64)
    gram = x.T @ x + RIDGE_PENALTY * np.eye(x.shape[1])
    weights = np.linalg.solve(gram, x.T @ (logits - logits.mean(axis=0))) / scale[:, None]
    return weights.astype(np.float32), (logits.mean(axis=0) - mean @ weights).astype(np.float32)


def add_ramps(args: argparse.Namespace, sentences: list[str], target: Path) -> list[str]:
    """Saves the model with fitted ramps, and returns them from shallow to deep."""
    model = onnx.load(args.model)
    graph = model.graph
    taps = tap_first_tokens(graph, args.layer_end)
    graph.output.extend(helper.make_tensor_value_info(tap, TensorProto.FLOAT, None) for tap in taps)
    onnx.save(model, target)
    session = load(target)
    results = [session.run(None, f) for f in batches_of(sorted(sentences, key=len), args.tokenizer)]
    logits, *features = (np.concatenate(output) for output in zip(*results, strict=True))

    del graph.output[1:]
    ramps = [f"ramp_{index + 1}" for index in range(len(taps))]
    for ramp, tap, inputs in zip(ramps, taps, features, strict=True):
        names = [f"{ramp}.weight", f"{ramp}.bias"]
        graph.initializer.extend(map(numpy_helper.from_array, fit(inputs, logits), names))
        graph.node.append(helper.make_node("Gemm", [tap, *names], [ramp]))
        graph.output.append(helper.make_value_info(ramp, graph.output[0].type))
    onnx.save(model, target)
    return [*ramps, graph.output[0].name]


def chosen_thresholds(model: Path) -> str:
    weights = onnx.load(model).graph.initializer
    [found] = (tensor for tensor in weights if tensor.name == "exit_thresholds")
    return ",".join(map(str, numpy_helper.to_array(found)))


def convert(args: argparse.Namespace, sentences: list[str], work: Path) -> dict[str, Path]:
    """The models to compare, by their titles."""
    ramped = work / "ramped.onnx"
    ramps = add_ramps(args, sentences[: args.fitting], ramped)
    rule = [f"--exit-ramps={','.join(ramps)}", "--exit-rule=max-prob"]
    samples = []
    for index, feed in enumerate(batches_of(sentences[args.fitting :], args.tokenizer)):
        path = work / f"sample{index}.npz"
        np.savez(path, input_ids=feed["input_ids"], attention_mask=feed["attention_mask"])
        samples.append(f"--inputs={path}")

    exits = partial(optimize, args.onnxopt, ramped)
    exiting = "--passes=default,early-exit"
    by_row = exits(
        work / "rows.onnx", exiting, *rule, f"--exit-agreement={args.agreement}", *samples
    )
    rule.append(f"--exit-threshold={chosen_thresholds(by_row)}")
    return {
        "Original": args.model,
        "Exits, whole batches": exits(
            work / "batches.onnx", exiting, *rule, "--skip-passes=drop-finished-rows"
        ),
        "Exits, row by row": by_row,
        "And without padding": exits(
            work / "packed.onnx",
            "--passes=mark-padding,default,early-exit",
            *rule,
            "--padding-mask=attention_mask",
            "--padding-density=1",
        ),
    }


def compare(models: dict[str, Path], feeds: list[Feed], rounds: int) -> None:
    sessions = [load(path) for path in models.values()]
    seconds = np.sum(
        [best_seconds([partial(s.run, None, feed) for s in sessions], rounds) for feed in feeds],
        axis=0,
    )
    density = np.concatenate([feed["attention_mask"].ravel() for feed in feeds]).mean()
    print(f"{len(feeds)} batches of {ROWS_PER_BATCH}, with {density:.0%} real tokens")
    print_header("Model", "Agreement", "Layers per row", "Speed-up")
    expected = None
    for title, session, own in zip(models, sessions, seconds, strict=True):
        results = [session.run(None, feed) for feed in feeds]
        logits, *exits = (np.concatenate(output) for output in zip(*results, strict=True))
        expected = logits.argmax(axis=1) if expected is None else expected
        agreement = (logits.argmax(axis=1) == expected).mean()
        layers = f"{exits[0].mean() + 1:.2f}" if exits else "all"
        print_row(title, f"{agreement:.1%}", layers, f"{seconds[0] / own:.2f}x")


def main() -> None:
    parser = argument_parser(__doc__, rounds=3)
    parser.add_argument("model", type=Path, help="takes input_ids and attention_mask")
    parser.add_argument("tokenizer", type=Path, help="its tokenizer.json")
    parser.add_argument("text", type=Path, help="a sentence on each line")
    parser.add_argument(
        "--layer-end",
        default="output_layer_norm/LayerNormalization",
        help="how the name of each layer's last node ends; DistilBERT's by default",
    )
    parser.add_argument("--agreement", type=float, default=0.98)
    parser.add_argument("--fitting", type=int, default=1200, help="sentences for the ramps")
    parser.add_argument("--choosing", type=int, default=320, help="for the thresholds")
    parser.add_argument("--timing", type=int, default=160, help="for the measurement")
    args = parser.parse_args()

    sentences = args.text.read_text().splitlines()
    known = args.fitting + args.choosing
    if len(sentences) < known + args.timing:
        parser.error(f"{args.text} has {len(sentences)} lines, of {known + args.timing} needed")
    np.random.default_rng(0).shuffle(sentences)
    print_runtime()
    with tempfile.TemporaryDirectory() as work:
        models = convert(args, sentences[:known], Path(work))
        compare(models, batches_of(sentences[known:][: args.timing], args.tokenizer), args.rounds)


if __name__ == "__main__":
    main()
