"""`twin examples`."""

import shutil
from argparse import ArgumentParser, Namespace
from pathlib import Path

from twin.output import claim_folder, replacing

_FOLDER = Path(__file__).parents[1] / "examples"


def configure(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, default=Path("examples"), metavar="DIR", help="a new folder; default: examples"
    )


def execute(arguments: Namespace) -> int:
    claim_folder(arguments.out)
    for source in sorted(_FOLDER.rglob("*")):
        if source.is_file() and "__pycache__" not in source.parts:
            copy = arguments.out / source.relative_to(_FOLDER)
            copy.parent.mkdir(parents=True, exist_ok=True)
            with replacing(copy) as partial:
                shutil.copyfile(source, partial)
            print(copy)
    return 0
