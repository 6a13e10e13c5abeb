"""Turns results into Markdown."""

import statistics
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from contenders import CONTENDERS, COPY, Contender
from results import Result, Results
from workloads import WORKLOADS

OPTIMIZERS = [contender for contender in CONTENDERS if not contender.is_floor]


def number(value: float) -> str:
    if isinstance(value, int) or value >= 99.95:
        return f"{value:,.0f}"
    return f"{value:#.3g}" if value >= 0.1 else f"{value:.3f}"


@dataclass(frozen=True)
class Table:
    title: str
    figure: Callable[[Result], float | None]
    columns: list[Contender]
    # The copy's output is the input itself.
    copy_heading: str = COPY.name
    spell: Callable[[float], str] = number
    marks_best: bool = True


TABLES = [
    Table("Wall time, in seconds", lambda r: r.seconds, CONTENDERS),
    Table("Peak memory, in MiB", lambda r: r.peak_mib, CONTENDERS),
    Table("Nodes left", lambda r: r.nodes, [COPY, *OPTIMIZERS], "original"),
    Table(
        "Speed-up of the result",
        lambda r: 1 / r.latency_ratio if r.latency_ratio else None,
        [COPY, *OPTIMIZERS],
        spell="{:.2f}x".format,
        marks_best=False,
    ),
]


def line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def cell(result: Result | None, table: Table, best: float | None) -> str:
    if result is None or result.status == "not tried":
        return ""
    if result.status == "timed out":
        return f"> {result.limit} s"
    if result.status == "failed":
        return "failed"
    value = table.figure(result)
    text = "" if value is None else table.spell(value)
    if result.verdict == "wrong":
        return f"{text} (wrong)".strip()
    is_best = table.marks_best and best is not None and text == table.spell(best)
    return f"**{text}**" if is_best else text


def figures(table: Table, row: dict[str, Result]) -> list[str]:
    """One row's cells. The best optimizer is bold, unless its result is wrong."""
    entries = [row[c.name] for c in OPTIMIZERS if c.name in row and row[c.name].verdict != "wrong"]
    best = min((v for v in map(table.figure, entries) if v is not None), default=None)
    return [cell(row.get(c.name), table, None if c.is_floor else best) for c in table.columns]


def render_table(table: Table, results: Results) -> str:
    headings = [table.copy_heading if c is COPY else c.name for c in table.columns]
    lines = [f"### {table.title}", "", line(["Input", *headings])]
    lines.append("|---|" + "--:|" * len(headings))
    for workload in WORKLOADS:
        row = results.get(workload.name, {})
        if any(table.figure(result) is not None for result in row.values()):
            lines.append(line([workload.name, *figures(table, row)]))
    return "\n".join(lines)


def render_verdicts(results: Results) -> str:
    lines = ["### Is the result right?", ""]
    lines += [line(["", "Right", "Wrong", "Unchecked", "Failed", "Timed out"]), "|---" * 6 + "|"]
    for contender in OPTIMIZERS:
        outcomes = {
            workload.name: result.verdict if result.status == "done" else result.status
            for workload in WORKLOADS
            if (result := results.get(workload.name, {}).get(contender.name))
        }
        others = [
            ", ".join(name for name, outcome in outcomes.items() if outcome == kind)
            for kind in ("wrong", "unchecked", "failed", "timed out")
        ]
        lines.append(line([contender.name, str(list(outcomes.values()).count("right")), *others]))
    return "\n".join(lines)


def render_conditions(results: Results) -> str:
    tried = [r for row in results.values() for r in row.values() if r.status != "not tried"]
    loads = [result.load for result in tried]

    def distinct(values: Iterable[str]) -> str:
        return "; ".join(sorted(set(values) - {""}))

    return "\n".join(
        [
            f"- Date: {distinct(r.date for r in tried)}",
            f"- Machine: {distinct(r.machine for r in tried)}",
            f"- Versions: {distinct(r.version for r in tried)}",
            f"- Load average, the benchmark included: median {statistics.median(loads):.1f},"
            f" at most {max(loads):.1f}",
        ]
    )


def render_results(results: Results) -> str:
    tables = [render_table(table, results) for table in TABLES]
    return "\n\n".join([render_conditions(results), *tables, render_verdicts(results)]) + "\n"
