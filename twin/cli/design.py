"""`twin design`."""

from argparse import ArgumentParser, Namespace

from twin.cli.options import (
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
    parser.add_argument(
        "--over",
        action="append",
        default=[],
        metavar="KEY=LOW:HIGH",
        help="a range to be robust against, such as beam.tune=0.21:0.25; may be repeated",
    )
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--taps", type=int, metavar="N", help="the length of the FIR filter")
    form.add_argument(
        "--states", type=int, metavar="N", help="design a `linear` controller of this size instead"
    )
    parser.add_argument("--limit", type=float, metavar="SHARE", help="the largest action, of full scale 1")
    parser.add_argument(
        "--most-action-rms",
        type=float,
        metavar="SHARE",
        help="that noise may drive; default: a third of the limit",
    )
    add_output(parser)
    add_verbose(parser)


def execute(arguments: Namespace) -> int:
    from twin.studies.designing import design

    scenario, over = load_scenario(arguments), _ranges(arguments.over)
    folder = arguments.out and claim_folder(arguments.out)
    sizes = {key: getattr(arguments, key) for key in ("taps", "states", "limit", "most_action_rms")}
    found = design(scenario, over, **sizes)
    if folder:
        found.write_into(folder)
        if found.synthesis.holds:
            tell(f"Scenario: {folder / 'scenario.toml'}")
    tell(f"Report: {folder / 'report.html'}" if folder else "Add --out DIR to keep the controller.")
    print_result(found.headline, found.summary, arguments)
    return 0 if found.summary["passed"] else 1


def _ranges(words: list[str]) -> dict[str, tuple[float, float]]:
    ranges = {}
    for word in words:
        key, _, ends = word.partition("=")
        try:
            low, high = map(float, ends.split(":"))
        except ValueError:
            raise InputError(f"--over {word}: write KEY=LOW:HIGH, such as beam.tune=0.21:0.25.") from None
        if key.strip().lower() in ranges:
            raise InputError(f"--over {key} is given twice. Keep one range.")
        ranges[key.strip().lower()] = (low, high)
    return ranges
