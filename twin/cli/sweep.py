"""`twin sweep`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from twin.cli.options import (
    add_engine,
    add_json,
    add_scenario,
    load_scenario,
    print_table,
)
from twin.formatting import to_json
from twin.progress import tell

_MOST_PRINTED_ROWS = 100


def configure(parser: ArgumentParser) -> None:
    add_scenario(parser)
    parser.add_argument(
        "--vary",
        action="append",
        default=[],
        metavar="KEY=VALUES",
        help="a,b,c or start:stop:count[:log]; with --draws also uniform:low:high, loguniform:low:high or "
        "normal:mean:deviation; may be repeated",
    )
    parser.add_argument("--draws", type=int, metavar="N", help="how often the random keys are drawn")
    parser.add_argument("--seeds", type=int, default=1, metavar="N", help="repeat each point with N seeds")
    parser.add_argument("--job", choices=["run", "check", "train"], default="run", help="default: run")
    parser.add_argument(
        "--metric",
        action="append",
        default=[],
        metavar="KEY",
        help="a summary key to print and plot, or a,b for one plot; may be repeated",
    )
    add_engine(parser)
    add_sweep_options(parser)


def add_sweep_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--workers", type=int, metavar="N", help="local processes; default: one a core, if that pays"
    )
    parser.add_argument("--scheduler", metavar="ADDRESS", help="use this Dask cluster")
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="write the results here; repeat the command to resume"
    )
    add_json(parser)


def execute(arguments: Namespace) -> int:
    from twin.studies.plan import parse_vary

    return run_sweep(
        arguments,
        scenario=load_scenario(arguments),
        vary=parse_vary(arguments.vary),
        job=arguments.job,
        seeds=arguments.seeds,
        draws=arguments.draws,
        engine=arguments.engine,
        metrics=arguments.metric,
    )


def run_sweep(arguments: Namespace, **request: Any) -> int:
    from twin.studies.sweep_headline import sweep_headline
    from twin.studies.sweeping import sweep

    try:
        result = sweep(**request, workers=arguments.workers, scheduler=arguments.scheduler, out=arguments.out)
    except KeyboardInterrupt:
        hint = "Repeat the command to resume." if arguments.out else "With --out, a sweep can be resumed."
        raise KeyboardInterrupt(hint) from None
    if arguments.json:
        print(to_json(result.summary))
    else:
        print(sweep_headline(result), end="\n\n")
        rows = result.brief_rows(_MOST_PRINTED_ROWS if arguments.out else None)
        print_table(list(rows[0]), [[_one_line(cell) for cell in row.values()] for row in rows])
    tell(
        f"{len(result.table):,} points: {result.resumed:,} from before, {result.failed:,} failed"
        + (f", {result.no_go:,} no-go." if "passed" in result.table else ".")
    )
    if arguments.out:
        tell(f"Table: {arguments.out / 'table.csv'}\nReport: {arguments.out / 'report.html'}")
    return 1 if result.failed or result.no_go else 0


def _one_line(cell: object) -> object:
    return " ".join(cell.splitlines()) if isinstance(cell, str) else cell
