"""Run the benchmarks, all or those named, and with --page put their rows into the performance page."""

import argparse
import os
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from measuring import Row, rounded

FOLDER = Path(__file__).parent
PAGE = FOLDER.parent / "docs" / "performance.md"


def cells_of(row: Row) -> list[str]:
    goal, met = "", True
    if row.at_least is not None:
        goal, met = f"at least {row.at_least:,g}", row.value >= row.at_least
    if row.at_most is not None:
        goal, met = f"at most {row.at_most:,g}", row.value <= row.at_most
    return [row.what, f"{rounded(row.value)} {row.unit}".strip(), goal + ("" if met else " (**missed**)")]


def measure(area: str) -> str:
    module = import_module(f"bench_{area}")
    title, _, method = module.__doc__.partition("\n")
    if hasattr(module, "table"):
        header, *rows = module.table()
    else:
        header, rows = ["What", "Measured", "Goal"], map(cells_of, module.measure())
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *rows)]
    lines.insert(1, "|---" * len(header) + "|")
    parts = [
        f"## {title.rstrip('.')}",
        f"`python benchmarks/run.py {area}`",
        method.strip(),
        "\n".join(lines),
    ]
    return "\n\n".join(filter(None, parts))


def put_on_page(area: str, section: str) -> None:
    marked = f"<!-- {area} -->\n{section}\n<!-- end -->"
    page, found = re.subn(
        f"<!-- {area} -->.*?<!-- end -->", lambda _: marked, PAGE.read_text(), flags=re.DOTALL
    )
    PAGE.write_text(page if found else f"{page}\n{marked}\n")


def main() -> None:
    areas = sorted(path.stem.removeprefix("bench_") for path in FOLDER.glob("bench_*.py"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("area", nargs="?", choices=areas)
    parser.add_argument("--page", action="store_true")
    arguments = parser.parse_args()
    if arguments.area is None:
        # A process each, so that none profits from what another imported or compiled.
        for area in areas:
            subprocess.run([sys.executable, __file__, area, *sys.argv[1:]], check=True)
        return
    os.environ["OMP_NUM_THREADS"] = "1"
    # Commands start as they do after an ordinary installation, from bytecode.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    section = measure(arguments.area)
    print(section, end="\n\n", flush=True)
    if arguments.page:
        put_on_page(arguments.area, section)


if __name__ == "__main__":
    main()
