"""Benchmarks onnxopt beside other optimizers, and prints the tables of docs/benchmarks.md.

Each measurement replaces its earlier one in the results file, so a part can be redone.
"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

from contenders import CONTENDERS, Contender
from folders import CACHE, HERE, ROOT
from measure import measure
from results import Result, Results, load_results, save_results
from workloads import WORKLOADS, Workload
from write_plot import write_plot
from write_tables import render_results

PAGE = ROOT / "docs" / "benchmarks.md"
BEGIN = "<!-- Written by `tools/dev bench --update-docs`. -->\n"
END = "<!-- End of the written part. -->\n"


def list_of(known: list[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        names = text.split(",")
        if unknown := [name for name in names if name not in known]:
            raise argparse.ArgumentTypeError(f"'{unknown[0]}' is none of {', '.join(known)}")
        return names

    return parse


def parse_arguments() -> argparse.Namespace:
    others = sorted(script.stem.replace("_", "-") for script in HERE.parent.glob("*.py"))
    parser = argparse.ArgumentParser(
        prog="tools/dev bench",
        description=__doc__,
        epilog=f"Other benchmarks: tools/dev bench {'|'.join(others)} --help",
    )
    for flag, names in (
        ("--tools", [contender.name for contender in CONTENDERS]),
        ("--inputs", [workload.name for workload in WORKLOADS]),
    ):
        about = f"only some of {', '.join(names)}"
        parser.add_argument(flag, type=list_of(names), default=names, metavar="A,B", help=about)
    parser.add_argument("--limit", type=int, default=60, help="seconds for one run (%(default)s)")
    parser.add_argument(
        "--results",
        type=Path,
        default=CACHE / "results.json",
        help="the results file, beside which the plot is written (%(default)s)",
    )
    parser.add_argument("--report-only", action="store_true", help="measure nothing")
    parser.add_argument(
        "--update-docs", action="store_true", help="also rewrite the page's figures"
    )
    return parser.parse_args()


def gave_up_earlier(contender: Contender, workload: Workload, results: Results) -> bool:
    """Whether the contender did not finish a smaller generated graph than this one."""
    return any(
        result.status in ("timed out", "failed")
        for smaller in WORKLOADS
        if 0 < (smaller.generated_nodes or 0) < (workload.generated_nodes or 0)
        and (result := results.get(smaller.name, {}).get(contender.name))
    )


def describe(result: Result) -> str:
    if result.status != "done":
        return f"{result.status} {result.detail!r}" if result.detail else result.status
    text = f"{result.seconds:.3f} s, {result.peak_mib:.0f} MiB"
    if result.nodes is not None:
        text += f", {result.nodes} nodes, {result.verdict}"
    return f"{text} {result.detail!r}" if result.detail else text


def run(args: argparse.Namespace, results: Results) -> None:
    workloads = [workload for workload in WORKLOADS if workload.name in args.inputs]
    contenders = [contender for contender in CONTENDERS if contender.name in args.tools]
    for workload in workloads:
        workload.prepare()
    for workload in workloads:
        for contender in contenders:
            if gave_up_earlier(contender, workload, results):
                result = Result("not tried")
            else:
                result = measure(contender, workload, args.limit)
            print(f"{workload.name:<13} {contender.name:<15} {describe(result)}", file=sys.stderr)
            results.setdefault(workload.name, {})[contender.name] = result
            save_results(results, args.results)


def update_docs(results: Results) -> None:
    before, begin, rest = PAGE.read_text().partition(BEGIN)
    _, end, after = rest.partition(END)
    if not (begin and end):
        sys.exit(f"{PAGE}: the comments around the tables are missing")
    PAGE.write_text(f"{before}{BEGIN}\n{render_results(results)}\n{END}{after}")
    write_plot(results, PAGE.with_suffix(".svg"))


def main() -> None:
    args = parse_arguments()
    results = load_results(args.results)
    if not args.report_only:
        run(args, results)
    if not results:
        sys.exit(f"{args.results}: no results yet")
    print(render_results(results), end="")
    write_plot(results, args.results.with_suffix(".svg"))
    if args.update_docs:
        update_docs(results)


if __name__ == "__main__":
    main()
