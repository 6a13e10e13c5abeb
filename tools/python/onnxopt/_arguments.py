"""Turns Python values into command-line words, and into files where they need one."""

import importlib
import os
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from onnxopt._process import Error, UsageError
from onnxopt._samples import write_sample
from onnxopt._types import Message, Sample, StrPath

# The flags that take assignments as a list, in which commas must be escaped.
_ASSIGNMENT_LISTS = {"set_dim", "free_dim", "input_type", "output_type", "rename"}


def _is_list(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str)


def _text(value: object) -> str:
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def _index_text(index: object) -> str:
    if not isinstance(index, slice):
        return "..." if index is Ellipsis else str(index)
    bounds = [index.start, index.stop] + ([] if index.step is None else [index.step])
    return ":".join("" if bound is None else str(bound) for bound in bounds)


def _by_axis(dimensions: Mapping[str, Any]) -> dict[str, str]:
    """{"x": {0: "batch"}} as {"x:0": "batch"}, which it takes too."""
    flat = {}
    for name, axes in dimensions.items():
        if isinstance(axes, Mapping):
            flat.update({f"{name}:{axis}": dimension for axis, dimension in axes.items()})
        else:
            flat[name] = axes
    return flat


class Arguments:
    """Keeps its files in `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._files = 0

    def model(self, model: StrPath | Message) -> str:
        if isinstance(model, str | os.PathLike):
            return os.fspath(model)
        if not hasattr(model, "SerializeToString"):
            raise TypeError(f"expected a path or an onnx.ModelProto, not {type(model).__name__}")
        try:
            serialized = model.SerializeToString()
        except Exception as error:
            raise Error(
                f"cannot serialize the model ({error}); "
                "save one of 2 GiB or more with external data, and pass its path"
            ) from error
        path = self._new_file("model", ".onnx")
        path.write_bytes(serialized)
        return str(path)

    def flags(self, options: Mapping[str, object]) -> list[str]:
        words = []
        for name, value in options.items():
            flag = "--" + name.replace("_", "-")
            words += [f"{flag}={text}" for text in self._values(name, value)]
        return words

    def _values(self, name: str, value: Any) -> list[str]:
        if value is None:
            return []
        if isinstance(value, bool):
            return [str(value).lower()]
        if name == "inputs":
            return self._samples(value)
        if name == "metric" and _is_list(value):
            return [shlex.join(map(_text, value))]
        if name == "rules":
            return [_text(path) for path in (value if _is_list(value) else [value])]
        if name == "input_shape" and _is_list(value) and not any(isinstance(v, str) for v in value):
            return [self._assigned(name, value)]
        if isinstance(value, Mapping):
            value = _by_axis(value) if name == "free_dim" else value
            assignments = [f"{key}={self._assigned(name, item)}" for key, item in value.items()]
            if name not in _ASSIGNMENT_LISTS:
                return assignments
            value = assignments
        if not _is_list(value):
            return [_text(value)]
        if not value and name in ("passes", "keep_outputs"):
            raise UsageError(f"{name} is empty")
        return [str(item).replace(",", "\\,") for item in value]

    def _assigned(self, name: str, value: Any) -> str:
        if name == "input_shape" and not isinstance(value, str):
            return "x".join("?" if size is None else str(size) for size in value)
        if name == "slice_output":
            return ",".join(map(_index_text, value if isinstance(value, tuple) else [value]))
        if name in ("input_type", "output_type"):
            return str(getattr(value, "__name__", value))
        if name == "set_input" and getattr(value, "ndim", 0) > 0:
            path = self._new_file("value", ".npy")
            importlib.import_module("numpy").save(path, value, allow_pickle=False)
            value = path
        if isinstance(value, os.PathLike):
            return f"@{os.fspath(value)}"
        return ",".join(map(str, value)) if _is_list(value) else str(value)

    def _samples(self, samples: Sample | Iterable[Sample]) -> list[str]:
        """Writes each feed before it asks for the next, so a generator's need not fit in memory."""
        if isinstance(samples, str | os.PathLike | Mapping):
            return [self._sample(samples)]
        paths = [self._sample(sample) for sample in samples]
        if not paths and not _is_list(samples):
            raise UsageError("inputs gave no sample; an iterator can be used only once")
        return paths

    def _sample(self, sample: Sample) -> str:
        if isinstance(sample, str | os.PathLike):
            return os.fspath(sample)
        if not isinstance(sample, Mapping):
            raise TypeError(f"a sample is a path or a dict of arrays, not {type(sample).__name__}")
        path = self._new_file("sample", ".npz")
        write_sample(path, sample)
        return str(path)

    def _new_file(self, stem: str, suffix: str) -> Path:
        self._files += 1
        return self.folder / f"{stem}-{self._files}{suffix}"


@contextmanager
def temporary_arguments() -> Iterator[Arguments]:
    with TemporaryDirectory(prefix="onnxopt-") as folder:
        yield Arguments(Path(folder))
