"""`twin simulators`: install the HDL tools that are missing, and say which are used."""

import sys
from argparse import ArgumentParser, Namespace

from twin.cli.options import add_json, print_summary
from twin.cosim import tools


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--no-install", action="store_true", help="only look; exit status 2 if one is missing"
    )
    add_json(parser)


def execute(arguments: Namespace) -> int:
    if (absent := tools.missing()) and not arguments.no_install:
        print(f"Installing {', '.join(absent)} into {tools.install_folder()}", file=sys.stderr)
        tools.install(show_progress=sys.stderr.isatty())
    found = {name: tools.locate(name) for name in tools.REQUIREMENTS}
    listing = {
        name: {"version": tool and tool.version, "path": tool and str(tool.path)}
        for name, tool in found.items()
    }
    print_summary({"tools": listing}, arguments.json)
    for name in tools.missing():
        tools.require(name)
    return 0
