"""Numbers as they are written in different countries."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from twin.models.errors import InputError

MISSING = {"", "nan", "-nan", "na", "n/a", "#n/a", "#nv", "null", "none", "-", "--", "inf", "-inf", "+inf"}
_TIDY = str.maketrans({"\N{MINUS SIGN}": "-", "\N{EN DASH}": "-"} | dict.fromkeys("\xa0\u202f\u2019'", " "))
_NUMERAL = re.compile(r"[-+]?(\d[\d.,]*|\d{1,3}( \d{3})+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([., ])\d{3}(\1\d{3})*")


def is_numeral(cell: str) -> bool:
    return bool(_NUMERAL.fullmatch(_tidy(cell)))


def _tidy(cell: str) -> str:
    return cell.translate(_TIDY).strip()


def decimal_mark(
    path: Path, columns: Sequence[Sequence[str]], lines: Sequence[int], delimiter: str
) -> str | None:
    """The mark that some cell shows to be the decimal one, or None if no cell has any."""
    doubtful = None
    for cells, line in zip(zip(*columns, strict=True), lines, strict=True):
        for cell in map(_tidy, cells):
            marks = re.findall("[.,]", cell) if is_numeral(cell) else []
            if marks and not _GROUPED.fullmatch(cell):
                return str(marks[-1])
            doubtful = doubtful or ((cell, line) if marks else None)
    if doubtful is None:
        return None
    if delimiter == "," and "," not in doubtful[0]:
        return "."
    raise InputError(
        f"{path}, line {doubtful[1] + 1}: in '{doubtful[0]}' the mark may be a decimal one or group "
        "thousands. Give the decimal mark with --decimal . or --decimal ,"
    )


@dataclass(frozen=True)
class Numerals:
    """Parses columns whose cells come from these lines, counted from 0."""

    path: Path
    mark: str
    lines: Sequence[int]

    def parse(self, cells: Sequence[str]) -> list[float]:
        joined = "\n".join(cells)
        if self._grouping not in joined:
            with suppress(ValueError):
                return list(map(float, joined.replace(",", ".").split("\n")))
        return [self._one(cell, line) for cell, line in zip(cells, self.lines, strict=True)]

    @property
    def _grouping(self) -> str:
        return "," if self.mark == "." else "."

    def _one(self, cell: str, line: int) -> float:
        text = _tidy(cell)
        if text.lower() in MISSING:
            return math.nan
        whole, mark, rest = text.partition(self.mark)
        if _GROUPED.fullmatch(whole):
            whole = whole.replace(self._grouping, "").replace(" ", "")
        if self._grouping not in whole + rest:
            with suppress(ValueError):
                return float(whole + "." * len(mark) + rest)
        raise InputError(
            f"{self.path}, line {line + 1}: '{cell.strip()[:40]}' is not a number with the decimal mark "
            f"'{self.mark}'. Correct it, or write NaN for a lost turn."
        )
