"""`twin simulators`: install the HDL tools and the C++ compiler that are missing, and say which are used."""

from argparse import ArgumentParser, Namespace

from twin.cli.options import add_json, print_summary
from twin.models import tools
from twin.models.errors import InputError, suggest
from twin.progress import progress_bar


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "names", nargs="*", metavar="TOOL", help=f"of {', '.join(tools.REQUIREMENTS)}; default: all"
    )
    parser.add_argument(
        "--no-install", action="store_true", help="only look; exit status 2 if one is missing"
    )
    add_json(parser)


def execute(arguments: Namespace) -> int:
    names = [name.lower() for name in arguments.names] or list(tools.REQUIREMENTS)
    for name in names:
        if name not in tools.REQUIREMENTS:
            raise InputError(f"There is no tool '{name}'. {suggest(name, tools.REQUIREMENTS)}")
    if not arguments.no_install:
        with progress_bar(doing="Installing"):
            tools.install(names)
    found = {name: tools.locate(name) for name in names}
    listing = {
        name: {"version": tool and tool.version, "path": tool and str(tool.path)}
        for name, tool in found.items()
    }
    print_summary({"tools": listing}, arguments.json)
    for name in names if arguments.names else tools.missing():
        if not found[name]:
            raise tools.absence(name)
    return 0
