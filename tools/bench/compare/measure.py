"""Times one contender on one workload, and has its output judged."""

import json
import os
import platform
import re
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

from contenders import COPY, Contender
from folders import BUILD, CACHE, HERE
from results import Result
from workloads import Workload

MAX_ROUNDS = 5
ENOUGH_SECONDS = 15  # No further round starts once the earlier ones have taken this long.
JUDGE_LIMIT = 300


@dataclass(frozen=True)
class Round:
    exit_status: int
    seconds: float
    cpu_seconds: float
    peak_mib: float
    output: str


def describe_machine() -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    processor = model[1] if model else platform.machine()
    return f"{processor}, {os.cpu_count()} cores, {gib:.0f} GiB, Python {platform.python_version()}"


def last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2]


def time_command(command: list[str | Path], limit: int, folder: Path) -> Round:
    timed = subprocess.run(
        [BUILD / "bench_stopwatch", str(limit), *command],
        cwd=folder,
        capture_output=True,
        text=True,
        errors="replace",
        check=True,
    )
    status, seconds, cpu_seconds, kib = timed.stdout.split()
    return Round(int(status), float(seconds), float(cpu_seconds), int(kib) / 1024, timed.stderr)


def with_findings(result: Result, workload: Workload, model: Path) -> Result:
    command: list[str | Path] = [sys.executable, HERE / "judge.py", workload.name, model]
    try:
        judged = subprocess.run(command, capture_output=True, timeout=JUDGE_LIMIT, check=False)
        findings, trouble = judged.stdout, ""
        if judged.returncode:
            complaint = last_line(judged.stderr.decode(errors="replace"))
            trouble = f"judging ended with status {judged.returncode}: {complaint}"
    except subprocess.TimeoutExpired as late:
        findings, trouble = late.stdout or b"", f"judging took more than {JUDGE_LIMIT} s"
    result = replace(result, detail=trouble)
    for line in findings.splitlines():
        result = replace(result, **json.loads(line))
    return result


def measure(contender: Contender, workload: Workload, limit: int) -> Result:
    result = Result(
        "done",
        version=contender.version(),
        machine=describe_machine(),
        date=date.today().isoformat(),
        limit=limit,
        load=round(os.getloadavg()[0], 2),
    )
    rounds: list[Round] = []
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        target = Path(folder) / "out.onnx"
        while len(rounds) < MAX_ROUNDS and sum(r.seconds for r in rounds) < ENOUGH_SECONDS:
            target.unlink(missing_ok=True)
            last = time_command([*contender.command, workload.path, target], limit, Path(folder))
            if last.exit_status == -signal.SIGALRM:
                return replace(result, status="timed out")
            if last.exit_status or not target.exists():
                detail = f"exit status {last.exit_status}: {last_line(last.output)}"
                return replace(result, status="failed", detail=detail)
            rounds.append(last)
        best = min(rounds, key=lambda r: r.seconds)
        result = replace(
            result,
            rounds=len(rounds),
            seconds=best.seconds,
            cpu_seconds=best.cpu_seconds,
            peak_mib=best.peak_mib,
        )
        if contender.is_floor and contender is not COPY:  # The copy stands for the original.
            return result
        return with_findings(result, workload, target)
