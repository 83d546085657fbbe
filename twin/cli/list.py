"""`twin list`."""

from argparse import ArgumentParser, Namespace

from twin.cli.options import add_json, print_table
from twin.output import to_json
from twin.scenario import files


def configure(parser: ArgumentParser) -> None:
    add_json(parser)


def execute(arguments: Namespace) -> int:
    descriptions = {
        name: files.read(files.bundled_folder() / f"{name}.toml")[0]["description"]
        for name in files.bundled_names()
    }
    if arguments.json:
        print(to_json(descriptions))
    else:
        print_table([], list(descriptions.items()))
    return 0
