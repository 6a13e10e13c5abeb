"""Writes feeds as the .npz files that --inputs reads."""

import importlib
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any


def write_sample(path: Path, feed: Mapping[str, Any]) -> None:
    """Raises FileExistsError rather than replace a file, and leaves none if it fails."""
    numpy = importlib.import_module("numpy")
    with path.open("xb") as file:
        try:
            # numpy.savez would take an input called "file" for its own parameter.
            with zipfile.ZipFile(file, "w") as archive:
                for name, value in feed.items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        numpy.save(member, _as_array(value), allow_pickle=False)
        except BaseException:
            path.unlink()
            raise


def _as_array(value: Any) -> Any:
    # An OrtValue has numpy(), and ONNX Runtime's strings are arrays of objects.
    array = importlib.import_module("numpy").asarray(
        value.numpy() if hasattr(value, "numpy") else value
    )
    holds_text = array.dtype == object and all(isinstance(item, str) for item in array.flat)
    return array.astype(str) if holds_text else array
