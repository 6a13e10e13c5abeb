"""Saves the requests that a program sends to an onnxruntime.InferenceSession."""

import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from onnxopt._process import ModelWarning
from onnxopt._samples import write_sample
from onnxopt._types import StrPath

# The methods whose second parameter is a feed, with that parameter's name.
_FEED_PARAMETERS = {
    "run": "input_feed",
    "run_async": "input_feed",
    "run_with_ort_values": "input_dict_ort_values",
}


class _Recorder:
    def __init__(self, session: Any, folder: Path, limit: int) -> None:
        self.files: list[Path] = []
        self._types = {each.name: each.type for each in session.get_inputs()}
        self._paths = (folder / f"request-{number:06}.npz" for number in count())
        self._limit = limit
        self._lock = threading.Lock()

    def recording(self, method: Callable[..., Any], parameter: str) -> Callable[..., Any]:
        def run_and_save(*args: Any, **kwargs: Any) -> Any:
            # A request that the session refuses is no sample.
            result = method(*args, **kwargs)
            self._save(args[1] if len(args) > 1 else kwargs[parameter])
            return result

        return run_and_save

    def _save(self, feed: Mapping[str, Any]) -> None:
        with self._lock:
            if len(self.files) >= self._limit:
                return
            try:
                self.files.append(self._write(dict(self._tensors(feed))))
            except (OSError, RuntimeError, ValueError) as error:
                # The program that is being recorded has to go on.
                self._limit = 0
                warnings.warn(f"recording has stopped: {error}", ModelWarning, stacklevel=3)

    def _write(self, tensors: Mapping[str, Any]) -> Path:
        while True:
            path = next(self._paths)
            try:
                write_sample(path, tensors)
            except FileExistsError:
                continue
            return path

    def _tensors(self, feed: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
        for name, value in feed.items():
            if value is None:
                continue
            if isinstance(value, Mapping):
                yield f"{name}.keys", list(value)
                yield f"{name}.values", list(value.values())
            elif "seq(" in self._types.get(name, "") and isinstance(value, list | tuple):
                yield from self._tensors({f"{name}[{i}]": item for i, item in enumerate(value)})
            else:
                yield name, value


def _warning_first(method: Callable[..., Any]) -> Callable[..., Any]:
    def warn_and_run(*args: Any, **kwargs: Any) -> Any:
        warnings.warn(
            "requests that use IO binding cannot be recorded; turn it off while recording, "
            "in Optimum with use_io_binding=False",
            ModelWarning,
            stacklevel=2,
        )
        return method(*args, **kwargs)

    return warn_and_run


@contextmanager
def _replacing(session: Any, name: str, method: Callable[..., Any]) -> Iterator[None]:
    earlier = vars(session).get(name)
    setattr(session, name, method)
    try:
        yield
    finally:
        if earlier is None:
            delattr(session, name)
        else:
            setattr(session, name, earlier)


@contextmanager
def record(session: Any, folder: StrPath, limit: int = 100) -> Iterator[list[Path]]:
    """Saves the first `limit` requests to `session` as .npz files in `folder`, for `inputs`.

    Gives the list of the files that it has saved so far. Files that are there already stay.
    """
    if not (hasattr(session, "run") and hasattr(session, "get_inputs")):
        raise TypeError(f"expected an onnxruntime.InferenceSession, not {type(session).__name__}")
    Path(folder).mkdir(parents=True, exist_ok=True)
    recorder = _Recorder(session, Path(folder).absolute(), limit)
    with ExitStack() as patches:
        for name, parameter in _FEED_PARAMETERS.items():
            if hasattr(session, name):
                method = recorder.recording(getattr(session, name), parameter)
                patches.enter_context(_replacing(session, name, method))
        if hasattr(session, "run_with_iobinding"):
            method = _warning_first(session.run_with_iobinding)
            patches.enter_context(_replacing(session, "run_with_iobinding", method))
        yield recorder.files
