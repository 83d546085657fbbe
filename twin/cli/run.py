"""`twin run`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from twin.cli.options import (
    add_engine,
    add_output,
    add_scenario,
    add_verbose,
    load_scenario,
    print_result,
)
from twin.models.errors import InputError
from twin.output import claim_folder
from twin.progress import tell


def configure(parser: ArgumentParser) -> None:
    add_scenario(parser)
    add_engine(parser)
    add_output(parser)
    add_verbose(parser)
    parser.add_argument("--vcd", type=Path, metavar="FILE", help="write waveforms (event and rtl engines)")


def execute(arguments: Namespace) -> int:
    from twin.results.headline import run_headline
    from twin.results.running import run

    scenario = load_scenario(arguments)
    if arguments.vcd and arguments.vcd.exists():
        raise InputError(f"--vcd {arguments.vcd}: this file exists and would be replaced. Name a new one.")
    if arguments.out:
        claim_folder(arguments.out)
    engine = arguments.engine or ("event" if arguments.vcd and scenario.engine == "compiled" else None)
    result = run(scenario, engine, waveform=arguments.vcd)
    summary = result.summary
    try:
        if arguments.out:
            from twin.results.saving import save_run

            save_run(result, arguments.out)
            tell(f"Report: {arguments.out / 'report.html'}")
    finally:
        # A full disk need not cost a long run its figures too.
        print_result(lambda: run_headline(result), summary, arguments)
    return 0
