"""The programs that are compared. Each takes an input and an output path after its command."""

import subprocess
import sys
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from folders import BUILD, HERE


@dataclass(frozen=True)
class Contender:
    name: str
    command: tuple[str | Path, ...]
    package: str | None = None
    is_floor: bool = False

    def version(self) -> str:
        if self.package:
            return f"{self.package} {metadata.version(self.package)}"
        if self.is_floor:
            return ""
        return subprocess.check_output([*self.command, "--version"], text=True).strip()


_SCRIPTS = Path(sys.executable).parent
_CALL = (sys.executable, HERE / "call_peer.py")

ONNXOPT = Contender("onnxopt", (BUILD / "onnxopt",))
COPY = Contender("cp", ("cp",), is_floor=True)
CONTENDERS = [
    ONNXOPT,
    Contender("onnxsim", (_SCRIPTS / "onnxsim", "--no-certify"), "onnxsim"),
    Contender("onnxslim", (_SCRIPTS / "onnxslim",), "onnxslim"),
    Contender("onnxscript", (*_CALL, "onnxscript"), "onnxscript"),
    Contender("onnxoptimizer", (*_CALL, "onnxoptimizer"), "onnxoptimizer"),
    Contender("ort-basic", (*_CALL, "onnxruntime", "ORT_ENABLE_BASIC"), "onnxruntime"),
    Contender("ort-all", (*_CALL, "onnxruntime", "ORT_ENABLE_ALL"), "onnxruntime"),
    COPY,
    Contender("protobuf-heap", (BUILD / "bench_protobuf", "heap"), is_floor=True),
    Contender("protobuf-arena", (BUILD / "bench_protobuf", "arena"), is_floor=True),
]
