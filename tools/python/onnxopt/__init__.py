"""An offline ONNX graph optimizer.

The work happens in a separate process, so this module goes with any version of onnx and
onnxruntime, or with none.
"""

from onnxopt._api import bench, inspect, optimize, tune, verify
from onnxopt._process import Error, ModelWarning, NotVerifiedError, UsageError, executable
from onnxopt._recording import record
from onnxopt._types import Options, Report, TuneReport, Verdict

__all__ = [
    "Error",
    "ModelWarning",
    "NotVerifiedError",
    "Options",
    "Report",
    "TuneReport",
    "UsageError",
    "Verdict",
    "bench",
    "executable",
    "inspect",
    "optimize",
    "record",
    "tune",
    "verify",
]
