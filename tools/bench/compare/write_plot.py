"""Plots CPU time against the size of the generated graphs."""

from pathlib import Path

import matplotlib
from contenders import CONTENDERS, ONNXOPT, Contender
from folders import HERE
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from results import Results
from workloads import WORKLOADS

# Okabe and Ito's colors, which the color-blind can tell apart.
PEER_COLORS = ["#e69f00", "#d55e00", "#009e73", "#cc79a7", "#56b4e9", "#0072b2"]
FLOOR_DASHES = [":", "--", "-."]


def draw(axes: Axes, contender: Contender, results: Results, **style: object) -> None:
    runs = [
        (workload.generated_nodes, result)
        for workload in WORKLOADS
        if workload.generated_nodes
        and (result := results.get(workload.name, {}).get(contender.name))
    ]
    points = [(nodes, result.cpu_seconds) for nodes, result in runs if result.status == "done"]
    if not points:
        return
    axes.plot(*zip(*points, strict=True), label=contender.name, markersize=3.5, **style)
    for nodes, result in runs:
        if result.status == "timed out":
            axes.plot(nodes, result.limit, "^", color="black", fillstyle="none")


def write_plot(results: Results, target: Path) -> None:
    with matplotlib.rc_context(fname=HERE.parent / "matplotlibrc"):
        figure = Figure(figsize=(7.5, 4.2), layout="constrained")
        axes = figure.subplots()
        axes.set(xscale="log", yscale="log", xlabel="Nodes", ylabel="CPU time, in seconds")
        colors, dashes = iter(PEER_COLORS), iter(FLOOR_DASHES)
        for contender in CONTENDERS:
            if contender is ONNXOPT:
                draw(axes, contender, results, color="black", marker="o", linewidth=2.5)
            elif contender.is_floor:
                draw(axes, contender, results, color="gray", linestyle=next(dashes))
            else:
                draw(axes, contender, results, color=next(colors), marker="o")
        axes.plot([], [], "^", color="black", fillstyle="none", label="a peer timed out")
        axes.minorticks_off()
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.grid(color="0.9")
        figure.legend(loc="outside right center", frameon=False)
        figure.savefig(target, metadata={"Date": None, "Creator": None})
