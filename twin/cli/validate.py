"""`twin validate`, whose output is docs/validation.md."""

from argparse import ArgumentParser, Namespace
from dataclasses import asdict

from twin.cli.options import add_json
from twin.formatting import to_json
from twin.models.errors import InputError, suggest
from twin.progress import progress_bar
from twin.results.published import Figure
from twin.validation import areas

_PREFACE = """# Validation

`twin validate > docs/validation.md` writes this page by running the models. Nothing was checked on a real board.
[Public AI Engine designs](adf-designs.md) have their own page.

- **fitted**: a parameter was tuned to this figure, so agreement shows nothing.
- **derived**: it follows from the inputs by arithmetic.
- **predicted**: no parameter was tuned to it.
"""


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("areas", nargs="*", metavar="AREA", help="such as betatron; default: all")
    add_json(parser)


def execute(arguments: Namespace) -> int:
    known = areas()
    for area in set(arguments.areas) - set(known):
        raise InputError(f"There is no area '{area}'. {suggest(area, known)}")
    modules = {area: known[area] for area in arguments.areas or known}
    figures = {}
    with progress_bar(len(modules), "area") as bar:
        for area, module in modules.items():
            bar.doing = f"Validating {area}"
            figures[area] = list(module.figures())
            bar.update()
    if arguments.json:
        print(to_json({area: list(map(asdict, each)) for area, each in figures.items()}))
        return 0
    print(_PREFACE, end="")
    for area, module in modules.items():
        title, _, method = (module.__doc__ or "").partition("\n")
        print(f"\n## {title.rstrip('.')}\n", *([f"{method.strip()}\n"] if method.strip() else []), sep="\n")
        print("| Figure | Published | Twin | Error | Role | Source |", "|---|---|---|---|---|---|", sep="\n")
        print(*map(_row, figures[area]), sep="\n")
    return 0


def _row(figure: Figure) -> str:
    error = f"{100 * (figure.ours / figure.published - 1):+.1f} %" if figure.published else ""
    published, ours = (
        f"{float(f'{value:.4g}'):,.10g} {figure.unit}".strip() for value in (figure.published, figure.ours)
    )
    cells = [
        figure.name,
        published,
        ours,
        error,
        figure.role,
        f"{figure.source.rstrip('.')}. {figure.note}".strip(),
    ]
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"
