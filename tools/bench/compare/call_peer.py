"""Runs a peer through its Python interface: call_peer.py PEER IN.onnx OUT.onnx.

This process is timed, so each peer imports only what it needs.
"""

import sys


def with_onnxscript(source: str, target: str) -> None:
    import onnx_ir
    import onnxscript.optimizer

    onnx_ir.save(onnxscript.optimizer.optimize(onnx_ir.load(source)), target)


def with_onnxoptimizer(source: str, target: str) -> None:
    """What its command does, without the two runs of onnx's checker."""
    import onnx
    import onnxoptimizer

    onnx.save(onnxoptimizer.optimize(onnx.load(source)), target)


def with_onnxruntime(level: str, source: str, target: str) -> None:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
    options.optimized_model_filepath = target
    ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["onnxscript", source, target]:
            with_onnxscript(source, target)
        case ["onnxoptimizer", source, target]:
            with_onnxoptimizer(source, target)
        case ["onnxruntime", level, source, target]:
            with_onnxruntime(level, source, target)
        case _:
            sys.exit(__doc__)
