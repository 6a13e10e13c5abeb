"""The types of options and reports."""

import os
from collections.abc import Iterable, Mapping, Sequence
from types import EllipsisType
from typing import Any, Literal, Protocol, TypeAlias, TypedDict

StrPath: TypeAlias = str | os.PathLike[str]
Names: TypeAlias = str | Sequence[str]
Shape: TypeAlias = Sequence[int | None]
Index: TypeAlias = int | slice | EllipsisType
# A file, or NumPy arrays by input name.
Sample: TypeAlias = StrPath | Mapping[str, Any]


class Message(Protocol):
    """An onnx.ModelProto, of whichever version of onnx."""

    def SerializeToString(self) -> bytes: ...
    def ParseFromString(self, serialized: bytes, /) -> int: ...


class ComparisonOptions(TypedDict, total=False):
    inputs: Sample | Iterable[Sample]
    rtol: float
    atol: float
    seed: int
    verify_timeout: float
    pad_id: int
    padding_mask: str
    runtime: StrPath
    max_error: float
    input_shape: Shape | Mapping[str, Shape]
    set_dim: Mapping[str, int]
    threads: int


class _ResultOptions(ComparisonOptions, total=False):
    passes: Names
    skip_passes: Names
    enable_rules: Names
    keep_nodes: Names
    fold_limit: int | str
    opset: int
    # NumPy's syntax, as text or as numpy.s_ gives it.
    slice_output: Mapping[str, str | Index | tuple[Index, ...]]
    value_info: Literal["all", "safe", "none"]
    rules: StrPath | Sequence[StrPath]
    avoid_ops: Names
    precision: Literal["fp16", "int8", "int4"]
    # A command line, or its words.
    metric: str | Sequence[StrPath]
    max_drop: float
    keep_precision: Names
    target: str
    keep_outputs: Names
    set_input: Mapping[str, Any]
    freeze_initializers: bool
    cut_inputs: Names
    # By input and axis, as torch.onnx.export's dynamic_axes.
    free_dim: Mapping[str, Mapping[int, str]]
    # A name, or a NumPy type.
    input_type: Mapping[str, object]
    output_type: Mapping[str, object]
    rename: Mapping[str, str]
    strip: bool
    external_data: Literal["auto", "copy", "inline", "external", "share"]
    require_data: bool
    verify: bool
    exit_ramps: Names
    exit_rule: Literal["entropy", "max-prob"]
    exit_threshold: float | Sequence[float]
    exit_agreement: float
    padding_density: float
    embedding: str
    config: StrPath


class Options(_ResultOptions, total=False):
    """The flags of the command line, with underscores for dashes."""

    hold_out: int


class TuneOptions(_ResultOptions, total=False):
    seconds: float
    save_config: StrPath


class BenchOptions(TypedDict, total=False):
    inputs: Sample
    input_shape: Shape | Mapping[str, Shape]
    set_dim: Mapping[str, int]
    threads: int
    seconds: float
    runtime: StrPath
    profile: bool


class OutputComparison(TypedDict):
    name: str
    largest_error: float | None
    mismatch: str | None
    relative_error: float | None
    cosine: float | None
    top1_agreement: float | None


class FirstDifference(TypedDict):
    value: str
    node: str
    operator: str
    largest_error: float | None


class Verdict(TypedDict):
    passed: bool
    failure: str | None
    samples: list[str]
    outputs: list[OutputComparison]
    first_difference: FirstDifference | None
    skip_passes: list[str]
    notes: list[str]
    warnings: list[str]


class PassRecord(TypedDict):
    name: str
    changes: int
    seconds: float
    rules: dict[str, int]


class Report(TypedDict):
    """What --report writes. Some passes add figures of their own."""

    version: str
    input: str
    output: str
    changed: bool
    written: bool
    nodes_before: int
    nodes_after: int
    operators_before: dict[str, int]
    operators_after: dict[str, int]
    bytes_before: int
    bytes_after: int
    data_file: str | None
    shared_data: list[str]
    missing_data: list[str]
    passes: list[PassRecord]
    skipped: dict[str, int]
    notes: list[str]
    warnings: list[str]
    verification: Verdict | None
    seconds: float


class Candidate(TypedDict):
    options: list[str]
    outcome: Literal[
        "original", "kept", "no-gain", "slower", "wrong", "failed", "unfinished", "needs-consent"
    ]
    reason: str | None
    speedup: float | None
    seconds: float | None
    error: float | None
    bytes: int | None


class TuneReport(TypedDict):
    """What `onnxopt tune --report` writes."""

    version: str
    input: str
    output: str
    candidates: list[Candidate]
    # An index into the candidates.
    winner: int
    speedup: float | None
    within_noise: bool
    error: float | None
    command: list[str]
    ending: Literal["finished", "out-of-time", "interrupted"]
    notes: list[str]
    warnings: list[str]
    seconds: float
