"""Runs clang-tidy on the units of a build folder, except those that passed with the same inputs."""

import argparse
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
# environment.yml pins clang-tidy and every header outside the project.
SETTINGS = [ROOT / ".clang-tidy", ROOT / "environment.yml", Path(__file__).resolve()]

Unit = dict[str, str]


def sources_of(unit: Unit) -> list[Path]:
    """The unit's file and every file of the project that it includes."""
    command = shlex.split(unit["command"])
    output = command.index("-o")
    del command[output : output + 2]
    rule = subprocess.check_output([*command, "-MM"], cwd=unit["directory"], text=True)
    return [Path(unit["directory"], name) for name in shlex.split(rule.replace("\\\n", ""))[1:]]


def fingerprint(unit: Unit, sources: list[Path]) -> str:
    """A hash of all that decides the unit's result. It is the same in every checkout."""
    parts = [unit["command"].encode()]
    for file in SETTINGS + sources:
        parts += [bytes(file), file.read_bytes()]
    return hashlib.sha256(b"\0".join(parts).replace(bytes(ROOT), b"")).hexdigest()


def lint(unit: Unit, build: Path, stamps: Path) -> bool | None:
    """Whether the unit passes, or None if it has passed before."""
    sources = sources_of(unit)
    stamp = stamps / fingerprint(unit, sources)
    if stamp.exists():
        return None
    if subprocess.run(["clang-tidy", "-p", build, "--quiet", unit["file"]]).returncode != 0:
        return False
    # After an edit in the meantime, there is no telling which version passed.
    if fingerprint(unit, sources) == stamp.name:
        stamp.touch()
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the folder with compile_commands.json")
    parser.add_argument("stamps", type=Path, help="the folder that records which units passed")
    parser.add_argument("pattern", help="a regular expression for the paths of the units")
    arguments = parser.parse_args()

    database = json.loads((arguments.build / "compile_commands.json").read_text())
    units = [unit for unit in database if re.search(arguments.pattern, unit["file"])]
    if not units:
        parser.error(f"no unit matches {arguments.pattern}")
    arguments.stamps.mkdir(parents=True, exist_ok=True)
    jobs = int(os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL") or len(os.sched_getaffinity(0)))
    with ThreadPoolExecutor(jobs) as pool:
        results = list(pool.map(lambda unit: lint(unit, arguments.build, arguments.stamps), units))
    print(
        f"clang-tidy: {results.count(True)} units passed, {results.count(False)} failed, "
        f"{results.count(None)} unchanged since they passed"
    )
    return int(False in results)


if __name__ == "__main__":
    sys.exit(main())
