"""Judges an optimized model: judge.py WORKLOAD MODEL.onnx.

It prints a JSON object for each finding as soon as it has it. It is a process of its own because
ONNX Runtime may crash on a model, or take too long to load it.
"""

import filecmp
import json
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
import onnxruntime as ort
from piecewise import run_piecewise
from workloads import WORKLOADS, Feed, Workload

SAMPLE_SIZES = [(1, 32), (3, 7)]  # Batch and length. The first is the one that is timed.
RTOL, ATOL = 1e-3, 1e-4
LATENCY_SECONDS = 1.5
# A larger generated graph is slow to load, so it is checked in pieces and is not timed.
WHOLE_MAX_NODES = 3_000


def count_nodes(graph: onnx.GraphProto) -> int:
    total = 0
    for node in graph.node:
        total += node.op_type != "Constant"
        total += sum(count_nodes(a.g) for a in node.attribute if a.HasField("g"))
    return total


def nodes_in(path: Path) -> int:
    model = onnx.load(path, load_external_data=False)
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
    return count_nodes(model.graph)


def is_run_whole(workload: Workload) -> bool:
    return (workload.generated_nodes or 0) <= WHOLE_MAX_NODES


def load(model: Path | bytes, *, optimize: bool = False) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def feeds(workload: Workload, session: ort.InferenceSession) -> list[Feed]:
    samples = [workload.sample(*sizes) for sizes in SAMPLE_SIZES]
    return [{value.name: s[value.name] for value in session.get_inputs()} for s in samples]


def outputs(workload: Workload, path: Path) -> list[np.ndarray]:
    if not is_run_whole(workload):
        samples = [workload.sample(*sizes) for sizes in SAMPLE_SIZES]
        return run_piecewise(onnx.load(path), samples, load)
    session = load(path)
    return [array for feed in feeds(workload, session) for array in session.run(None, feed)]


def expected_outputs(workload: Workload) -> list[np.ndarray]:
    kept = workload.path.with_suffix(".npz")
    sources = (workload.path, Path(__file__), Path(__file__).with_name("workloads.py"))
    if not kept.exists() or any(kept.stat().st_mtime < s.stat().st_mtime for s in sources):
        np.savez(kept, *outputs(workload, workload.path))
    return list(np.load(kept).values())


def find_fault(workload: Workload, path: Path) -> str | None:
    if filecmp.cmp(workload.path, path, shallow=False):
        return None
    expected = expected_outputs(workload)
    try:
        actual = outputs(workload, path)
    except Exception as error:  # ONNX Runtime's errors share no narrower class.
        return f"does not run: {error}"
    if [(a.dtype, a.shape) for a in actual] != [(e.dtype, e.shape) for e in expected]:
        return "the outputs have other types or shapes"
    for a, e in zip(actual, expected, strict=True):
        if not np.allclose(a, e, RTOL, ATOL):
            return f"an output is off by {np.abs(a - e).max():.2g}"
    return None


def latencies(workload: Workload, paths: list[Path]) -> list[float]:
    """Each model's best time. They take turns, so that a busy machine slows them alike."""
    sessions = [load(path, optimize=True) for path in paths]
    feed = feeds(workload, sessions[0])[0]
    times: list[list[float]] = [[] for _ in sessions]
    deadline = time.perf_counter() + LATENCY_SECONDS
    while len(times[0]) < 8 or time.perf_counter() < deadline:
        for session, taken in zip(sessions, times, strict=True):
            for _ in range(2):  # The second run finds the processor's caches warm.
                start = time.thread_time()
                session.run(None, feed)
                taken.append(time.thread_time() - start)
    return [min(taken) for taken in times]


def report(**findings: object) -> None:
    print(json.dumps(findings), flush=True)


def main() -> None:
    name, path = sys.argv[1], Path(sys.argv[2])
    workload = next(workload for workload in WORKLOADS if workload.name == name)
    report(nodes=nodes_in(path))
    if fault := find_fault(workload, path):
        report(verdict="wrong", detail=fault)
        return
    report(verdict="right")
    if is_run_whole(workload):
        before, after = latencies(workload, [workload.path, path])
        report(latency=after, latency_ratio=after / before)


if __name__ == "__main__":
    main()
