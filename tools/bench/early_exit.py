"""Measures what a BERT that leaves at a ramp costs, beside the model that is cut at that ramp."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from onnx import TensorProto
from support.bert import Bert, random_tokens, with_size_options
from support.graphs import Weights
from support.harness import (
    argument_parser,
    best_seconds,
    checked_error,
    load,
    optimize,
    print_header,
    print_row,
    print_runtime,
)

CLASSES = 4
LOGITS: list[int | str] = ["batch", CLASSES]
# The name that --exit-ramps gives it, so that one feed serves all forms.
THRESHOLDS = "exit_thresholds"
LOADING_ROUNDS = 3
# A cut model knows its last layer, and would compute that for one token.
WHOLE_LAYERS = "--skip-passes=narrow"


def ramp(bert: Bert, index: int, hidden: str) -> str:
    first = bert.op("Gather", hidden, bert.op("Constant", value_int=0), axis=1)
    pooled = bert.op("Tanh", bert.linear(f"ramp{index}.pooler", first, bert.width, bert.width))
    return bert.linear(f"ramp{index}", pooled, bert.width, CLASSES)


def done_after(bert: Bert, index: int, logits: str, done_before: str | None) -> str:
    """For each row, whether this ramp or an earlier one is sure of it."""
    largest = bert.op("ReduceMax", bert.op("Softmax", logits), axes=[1])
    sure = bert.op("Greater", largest, bert.op("Gather", THRESHOLDS, bert.ints(index)))
    return bert.op("Or", done_before, sure) if done_before else sure


def with_ramp_outputs(bert: Bert, layers: int) -> Path:
    hidden = bert.embedded
    for index in range(layers):
        hidden = bert.layer(index, hidden)
        bert.output(ramp(bert, index, hidden), f"logits_{index + 1}", LOGITS)
    return bert.save("ramps")


def with_running_select(bert: Bert, layers: int) -> Path:
    bert.input(THRESHOLDS, [layers])
    hidden, done, result = bert.embedded, None, ""
    for index in range(layers):
        hidden = bert.layer(index, hidden)
        logits = ramp(bert, index, hidden)
        result = bert.op("Where", done, result, logits) if done else logits
        done = done_after(bert, index, logits, done)
    bert.output(result, "exit_logits", LOGITS)
    return bert.save("select")


def with_gates(bert: Bert, layers: int) -> Path:
    bert.input(THRESHOLDS, [layers])
    hidden, done = bert.embedded, None
    for index in range(layers):
        hidden = bert.layer(index, hidden)
        if done:
            gate = bert.op("Cast", bert.op("Not", done), to=TensorProto.FLOAT)
            hidden = bert.op("Mul", bert.op("Unsqueeze", gate, bert.ints(2)), hidden)
        logits = ramp(bert, index, hidden)
        bert.output(logits, f"logits_{index + 1}", LOGITS)
        done = done_after(bert, index, logits, done)
    return bert.save("gates")


def relative_speed(converted: Path, cut: Path, depth: int, args: argparse.Namespace) -> float:
    """The speed of `converted` when it leaves at ramp `depth`, over that of `cut`."""
    tokens = random_tokens([128], 128)
    # Every probability is above 0, and none is above 2.
    thresholds = np.where(np.arange(args.layers) < depth - 1, 2, 0).astype(np.float32)
    session = load(converted)
    leaving = partial(session.run, None, tokens | {THRESHOLDS: thresholds})
    ideal = partial(load(cut).run, None, tokens)
    outputs = dict(zip((output.name for output in session.get_outputs()), leaving(), strict=True))
    answer = outputs["exit_logits" if "exit_logits" in outputs else f"logits_{depth}"]
    checked_error(answer, ideal()[0])
    ours, least = best_seconds([leaving, ideal], args.rounds)
    return least / ours


def main() -> None:
    args = with_size_options(argument_parser(__doc__, rounds=8)).parse_args()
    depths = [max(args.layers // 4, 1), args.layers]
    names = ",".join(f"logits_{index + 1}" for index in range(args.layers))
    print_runtime()
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        weights = Weights(work)
        ramps, select, gates = (
            build(Bert(weights, args.heads), args.layers)
            for build in (with_ramp_outputs, with_running_select, with_gates)
        )
        cuts = {
            k: optimize(
                args.onnxopt,
                ramps,
                work / f"cut{k}.onnx",
                f"--keep-outputs=logits_{k}",
                WHOLE_LAYERS,
            )
            for k in depths
        }
        rule = [f"--exit-ramps={names}", "--exit-rule=max-prob", "--exit-threshold=0.9"]
        print_header("Form", *(f"Ramp {depth}" for depth in depths), "Loading")
        for form, source, flags in (
            ("One output per ramp", ramps, rule),
            ("Running select", select, []),
            ("Gates", gates, []),
        ):
            converted = work / "converted.onnx"
            optimize(
                args.onnxopt, source, converted, "--passes=default,early-exit", WHOLE_LAYERS, *flags
            )
            ratios = [relative_speed(converted, cuts[depth], depth, args) for depth in depths]
            loads = [partial(load, converted), partial(load, source)]
            after, before = best_seconds(loads, LOADING_ROUNDS)
            print_row(form, *(f"{ratio:.2f}x" for ratio in [*ratios, before / after]))


if __name__ == "__main__":
    main()
