"""Measurements, and the JSON file that collects them over several runs."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class Result:
    status: Literal["done", "timed out", "failed", "not tried"]
    version: str = ""
    machine: str = ""
    date: str = ""
    limit: int = 0  # Seconds.
    load: float = 0  # The one-minute load average before the first round.
    rounds: int = 0
    seconds: float | None = None
    cpu_seconds: float | None = None
    peak_mib: float | None = None
    nodes: int | None = None
    verdict: Literal["right", "wrong", "unchecked"] = "unchecked"
    latency: float | None = None  # Seconds.
    latency_ratio: float | None = None  # To the original's, timed beside it.
    detail: str = ""


# By workload, then by contender.
Results = dict[str, dict[str, Result]]


def load_results(path: Path) -> Results:
    if not path.exists():
        return {}
    return {
        workload: {contender: Result(**fields) for contender, fields in row.items()}
        for workload, row in json.loads(path.read_text()).items()
    }


def save_results(results: Results, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(".unfinished")
    unfinished.write_text(json.dumps(results, indent=1, default=asdict) + "\n")
    unfinished.replace(path)
