"""The options and the printing that subcommands share."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from twin.formatting import Summary, columns_of, flatten, table_text, to_json

if TYPE_CHECKING:
    from twin.results.headline import Headline
    from twin.scenario import Scenario


def add_scenario(parser: ArgumentParser) -> None:
    parser.add_argument(
        "scenario", metavar="SCENARIO", help="a bundled name (see `twin list`) or a TOML file"
    )
    add_set(parser)


def add_set(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="change a value; may be repeated"
    )


def add_engine(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--engine",
        choices=["compiled", "event", "rtl"],
        help="default: the fastest that can run the scenario",
    )


def add_output(parser: ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, metavar="DIR", help="write the results into this new folder")
    add_json(parser)


def add_json(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the summary alone, as JSON")


def add_verbose(parser: ArgumentParser) -> None:
    parser.add_argument("--verbose", "-v", action="store_true", help="print every figure after the answer")


def load_scenario(arguments: Namespace) -> Scenario:
    from twin.scenario import load, parse_assignments
    from twin.scenario.unused import refuse_other_algorithms_keys, refuse_rtl_keys

    scenario = load(arguments.scenario, parse_assignments(arguments.set))
    if "engine" in arguments:
        refuse_rtl_keys(scenario, arguments.engine)
    if arguments.command == "train" or getattr(arguments, "train", False):
        refuse_other_algorithms_keys(scenario)
    return scenario


def print_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    print(table_text(header, rows))


def print_result(headline: Callable[[], Headline], summary: Summary, arguments: Namespace) -> None:
    """The answer first, and the whole summary only with --verbose or --json."""
    if not arguments.json:
        print(headline(), end="\n\n" if arguments.verbose else "\n")
    if arguments.json or arguments.verbose:
        print_summary(summary, arguments.json)


def print_summary(summary: Summary, as_json: bool) -> None:
    """Print single values first, then each collection of like entries as a table, then any sentences."""
    if as_json:
        print(to_json(summary))
        return
    tables = {key: rows for key, value in summary.items() if (rows := _entries(value))}
    sentences = {key: value for key, value in summary.items() if _is_prose(value)}
    print_table(
        [], list(flatten({key: summary[key] for key in summary if key not in tables | sentences}).items())
    )
    for rows in tables.values():
        print()
        print_table(*columns_of(rows))
    for lines in sentences.values():
        print("", *lines, sep="\n")


def _is_prose(value: object) -> bool:
    return (
        bool(value)
        and isinstance(value, list)
        and all(isinstance(line, str) and " " in line for line in value)
    )


def _entries(value: object) -> list[Summary]:
    if isinstance(value, dict) and all(isinstance(entry, dict) for entry in value.values()):
        return [{"name": name} | flatten(entry) for name, entry in value.items()]
    if isinstance(value, list) and all(isinstance(entry, dict) for entry in value):
        return [flatten(entry) for entry in value]
    return []
