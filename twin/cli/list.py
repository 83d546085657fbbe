"""`twin list`."""

import tomllib
from argparse import ArgumentParser, Namespace

from twin.cli.options import add_json, print_table
from twin.formatting import to_json
from twin.scenarios import BUNDLED_FOLDER, bundled_names


def configure(parser: ArgumentParser) -> None:
    add_json(parser)


def execute(arguments: Namespace) -> int:
    descriptions = {
        name: tomllib.loads((BUNDLED_FOLDER / f"{name}.toml").read_text(encoding="utf-8"))["description"]
        for name in bundled_names()
    }
    if arguments.json:
        print(to_json(descriptions))
    else:
        print_table([], list(descriptions.items()))
    return 0
