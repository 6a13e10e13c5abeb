"""Runs the executable, and turns its failures into exceptions."""

import os
import signal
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


def run(arguments: Sequence[str], *, ends_gracefully: bool = False) -> str:
    """Returns what the executable printed.

    A command that `ends_gracefully` is told of the first KeyboardInterrupt, and may finish.
    """
    with subprocess.Popen(
        [executable(), *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        encoding="utf-8",
        errors="replace",
    ) as process:
        try:
            stdout, stderr = _communicate(process, ends_gracefully)
        except BaseException:
            # Unlike SIGKILL, this lets it remove its temporary files.
            process.terminate()
            raise
    if process.returncode == 0:
        return stdout
    if process.returncode < 0:
        raise Error(f"onnxopt was ended by signal {-process.returncode}\n{stderr}".strip())
    message = stderr.split("onnxopt: error: ", 1)[-1].strip()
    raise _ERRORS.get(process.returncode, Error)(message)


def _communicate(process: "subprocess.Popen[str]", ends_gracefully: bool) -> tuple[str, str]:
    try:
        return process.communicate()
    except KeyboardInterrupt:
        if not ends_gracefully:
            raise
        process.send_signal(signal.SIGINT)
        return process.communicate()
