"""The commands as functions."""

from __future__ import annotations

import importlib
import json
import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, overload

from onnxopt._arguments import temporary_arguments
from onnxopt._process import Error, ModelWarning, run
from onnxopt._types import (
    BenchOptions,
    ComparisonOptions,
    Message,
    Options,
    Report,
    StrPath,
    TuneOptions,
    TuneReport,
    Verdict,
)

if TYPE_CHECKING:
    from typing_extensions import Unpack

ModelT = TypeVar("ModelT", bound=Message)


@overload
def optimize(
    model: StrPath | Message, output: StrPath, **options: Unpack[Options]
) -> tuple[Path, Report]: ...
@overload
def optimize(
    model: ModelT, output: None = None, **options: Unpack[Options]
) -> tuple[ModelT, Report]: ...
@overload
def optimize(
    model: StrPath, output: None = None, **options: Unpack[Options]
) -> tuple[Any, Report]: ...
def optimize(
    model: StrPath | Message, output: StrPath | None = None, **options: Unpack[Options]
) -> tuple[Any, Report]:
    """Optimizes a file or an onnx.ModelProto, and returns the result and the report.

    The result is the path of `output` if there is one, and otherwise a new onnx.ModelProto that
    holds its weights. Raises Error, and warns with ModelWarning.
    """
    if output is None and options.get("external_data") is None:
        options["external_data"] = "inline"
    with temporary_arguments() as arguments:
        target = arguments.folder / "optimized.onnx" if output is None else Path(output)
        report_file = arguments.folder / "report.json"
        flags = arguments.flags({**options, "report": report_file})
        run([*flags, "--", arguments.model(model), str(target)])
        report: Report = json.loads(report_file.read_bytes())
        for warning in report["warnings"]:
            warnings.warn(warning, ModelWarning, stacklevel=2)
        if output is not None:
            return target, report
        if report["data_file"] is not None:
            raise Error("the result has a data file, so it needs an output path")
        result = _empty_model_like(model)
        result.ParseFromString(target.read_bytes())
        return result, report


def tune(
    model: StrPath | Message, output: StrPath, **options: Unpack[TuneOptions]
) -> tuple[Path, TuneReport]:
    """Writes the fastest form of the model that is right, and returns its path and the report.

    KeyboardInterrupt ends the search, and the best so far is written.
    """
    with temporary_arguments() as arguments:
        report_file = arguments.folder / "report.json"
        flags = arguments.flags({**options, "report": report_file})
        run(["tune", *flags, "--", arguments.model(model), os.fspath(output)], ends_gracefully=True)
        report: TuneReport = json.loads(report_file.read_bytes())
        # The first three words name the program and the models.
        needs_arrays = any(str(arguments.folder) in word for word in report["command"][3:])
    if needs_arrays and options.get("save_config") is not None:
        report["warnings"].append(
            "the saved configuration needs arrays that were given in memory; "
            "give them as files, which onnxopt.record writes"
        )
    for warning in report["warnings"]:
        warnings.warn(warning, ModelWarning, stacklevel=2)
    return Path(output), report


def verify(
    a: StrPath | Message, b: StrPath | Message, **options: Unpack[ComparisonOptions]
) -> Verdict:
    """Runs both models, and raises NotVerifiedError unless their outputs match."""
    with temporary_arguments() as arguments:
        flags = arguments.flags(options)
        printed = run(["verify", "--json", *flags, "--", arguments.model(a), arguments.model(b)])
    verdict: Verdict = json.loads(printed)
    return verdict


def inspect(
    model: StrPath | Message,
    tensor: str | None = None,
    *,
    nodes: bool = False,
    around: str | None = None,
) -> dict[str, Any]:
    """What `onnxopt inspect --json` says about a model, one of its tensors, or its nodes."""
    with temporary_arguments() as arguments:
        flags = arguments.flags({"tensor": tensor, "nodes": nodes, "around": around})
        printed = run(["inspect", "--json", *flags, "--", arguments.model(model)])
    description: dict[str, Any] = json.loads(printed)
    return description


def bench(
    model: StrPath | Message, *others: StrPath | Message, **options: Unpack[BenchOptions]
) -> dict[str, Any]:
    """Times the models side by side, and returns what `onnxopt bench --json` prints."""
    with temporary_arguments() as arguments:
        models = [arguments.model(each) for each in (model, *others)]
        printed = run(["bench", "--json", *arguments.flags(options), "--", *models])
    timings: dict[str, Any] = json.loads(printed)
    return timings


def _empty_model_like(model: StrPath | Message) -> Message:
    if not isinstance(model, str | os.PathLike):
        return type(model)()
    try:
        empty: Message = importlib.import_module("onnx").ModelProto()
    except ImportError as error:
        raise Error("give an output path, or install onnx to get a ModelProto") from error
    return empty
