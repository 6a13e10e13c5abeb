"""Runs the executable, and turns its failures into exceptions."""

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path


class Error(Exception):
    """A bad model, or a failed read or write. The base of all of onnxopt's errors."""


class UsageError(Error, ValueError):
    """An option that is wrong, in itself or for this model."""


class NotVerifiedError(Error):
    """The models' outputs differ, or could not be compared."""


class ModelWarning(UserWarning):
    """Something that did not stop the run, such as a missing data file."""


_ERRORS: dict[int, type[Error]] = {2: UsageError, 3: NotVerifiedError}


def executable() -> Path:
    """The bundled executable, unless the variable ONNXOPT_EXECUTABLE names another."""
    bundled = Path(__file__).parent / "native" / "bin" / "onnxopt"
    return Path(os.environ.get("ONNXOPT_EXECUTABLE") or bundled)


def run(arguments: Sequence[str]) -> str:
    """Returns what the executable printed."""
    done = subprocess.run(
        [executable(), *arguments],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    if done.returncode == 0:
        return done.stdout
    if done.returncode < 0:
        raise Error(f"onnxopt was ended by signal {-done.returncode}\n{done.stderr}".strip())
    message = done.stderr.split("onnxopt: error: ", 1)[-1].strip()
    raise _ERRORS.get(done.returncode, Error)(message)
