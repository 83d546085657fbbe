"""`twin export`."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from twin.cli import options
from twin.formatting import Summary, table_text, to_json

_LABELS = {
    "tiles": "Tiles",
    "latency_cycles": "Latency (fabric cycles)",
    "hold_cycles": "Of these, held back to keep the kick's turn",
    "multipliers": "Multipliers for the weights",
    "largest_error": "Largest difference from the twin's actions",
}


def configure(parser: ArgumentParser) -> None:
    options.add_scenario(parser)
    parser.add_argument(
        "--target",
        choices=["aie", "verilog", "c"],
        required=True,
        help="an ADF project for the AI Engine, a fixed-point core, or one portable C file",
    )
    parser.add_argument(
        "--out", type=Path, metavar="DIR", required=True, help="write the code into this new folder"
    )
    options.add_json(parser)


def execute(arguments: Namespace) -> int:
    from twin.export import export

    result = export(options.load_scenario(arguments), arguments.target, arguments.out)
    print(to_json(result.summary) if arguments.json else _text(result.summary, result.scenario))
    return 0


def _text(summary: Summary, scenario: Path) -> str:
    figures = [(f"  {label}", summary[key]) for key, label in _LABELS.items() if key in summary]
    paragraphs = [
        f"Wrote {summary['controller']} to {scenario.parent}, in {len(summary['files'])} files.",
        table_text([], figures) if figures else "",
        "\n".join([*summary["notes"], f"To try the exported code on the beam: twin check {scenario}"]),
    ]
    return "\n\n".join(filter(None, paragraphs))
