"""Where the benchmark finds and keeps things."""

import os
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
BUILD = ROOT / "build"
CACHE = Path(os.environ["ONNXOPT_BENCH_CACHE"])  # tools/bench/run sets it.
