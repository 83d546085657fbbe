"""`twin check`."""

import shutil
import time
from argparse import ArgumentParser, Namespace
from pathlib import Path

from twin.cli.options import (
    add_engine,
    add_output,
    add_scenario,
    add_verbose,
    load_scenario,
    print_summary,
    print_table,
)
from twin.formatting import to_json
from twin.models.errors import InputError
from twin.output import claim_folder
from twin.progress import tell
from twin.studies import PAGE_BUDGET_S
from twin.studies.junit import claim_junit, write_junit, write_junit_error


def configure(parser: ArgumentParser) -> None:
    add_scenario(parser)
    add_engine(parser)
    add_output(parser)
    add_verbose(parser)
    parser.add_argument("--junit", type=Path, metavar="FILE", help="write the verdicts as JUnit XML")
    parser.add_argument("--episodes", type=int, default=1, metavar="N", help="all must pass; default: 1")
    parser.add_argument("--train", action="store_true", help="train first, and judge the best policy")
    parser.add_argument(
        "--hardware-only", action="store_true", help="judge the expectations alone, and not the feedback"
    )
    parser.add_argument("--vcd", type=Path, metavar="FILE", help="write a failing episode's waveforms")
    parser.add_argument(
        "--budget-s",
        type=float,
        default=PAGE_BUDGET_S,
        metavar="S",
        help="time that the page of --out may spend on further runs; default: %(default)g",
    )


def execute(arguments: Namespace) -> int:
    name = Path(arguments.scenario).stem
    if arguments.junit:
        claim_junit(arguments.junit, name)
    try:
        return _check(arguments)
    except InputError as error:
        if arguments.junit:
            write_junit_error(arguments.junit, name, str(error))
        raise


def _check(arguments: Namespace) -> int:
    from twin.studies.checking import check

    start, scenario, waveform = time.perf_counter(), load_scenario(arguments), arguments.vcd
    if waveform and waveform.exists():
        raise InputError(f"--vcd {waveform}: this file exists and would be replaced. Name a new one.")
    if not arguments.budget_s >= 0:
        raise InputError(f"--budget-s {arguments.budget_s}: give a number of seconds, 0 or more.")
    if arguments.out:
        claim_folder(arguments.out)
    result = check(
        scenario,
        arguments.engine,
        episodes=arguments.episodes,
        train=arguments.train,
        waveform=waveform,
        hardware_only=arguments.hardware_only,
    )
    if arguments.out and result.waveform and not waveform:
        result.waveform = Path(shutil.move(result.waveform, arguments.out / "loop.fst"))
    if arguments.junit:
        write_junit(arguments.junit, result, time.perf_counter() - start)
    if arguments.out:
        from twin.studies.go_no_go import save_page

        save_page(result, arguments.out, arguments.budget_s)
        tell(f"Report: {arguments.out / 'report.html'}")
    if arguments.json:
        print(to_json(result.summary))
        if not result.passed:
            tell(result.explain())
    else:
        print(result.explain())
        if arguments.verbose and result.run:
            print()
            print_table(
                [], [("pass" if each.holds else "FAIL", each.name, each.text) for each in result.evidence]
            )
            print()
            print_table(["", "quantity", "value", "expected"], [each.row for each in result.verdicts])
            print()
            print_summary(result.run.summary, as_json=False)
        if result.run and not (result.passed or arguments.out):
            tell("--out DIR writes a page with settings to try.")
    return 0 if result.passed else 1
