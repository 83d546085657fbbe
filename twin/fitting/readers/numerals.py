"""Numbers as they are written in different countries."""

import math
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from twin.models.errors import InputError

MISSING = {"", "nan", "-nan", "na", "n/a", "#n/a", "#nv", "null", "none", "-", "--", "inf", "-inf", "+inf"}
SPREADSHEET_ERROR = re.compile(r"#([A-Z¡¿][A-Z/0.]+[!?]|N/A\b|NV\b)|Err:\d{3}")
_TIDY = str.maketrans({"\N{MINUS SIGN}": "-", "\N{EN DASH}": "-", "\u2019": " ", "'": " "})
_NUMERAL = re.compile(r"[-+]?(\d[\d.,]*|\d{1,3}( \d{3})+([.,]\d*)?|[.,]\d+)([eE][-+]?\d+)?")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([., ])\d{3}(\1\d{3})*")


def is_numeral(cell: str) -> bool:
    return bool(_NUMERAL.fullmatch(_tidy(cell)))


def is_meant_as_number(cell: str) -> bool:
    """True also of "2.5 mm" and "(2.5)", which must be refused by line and not passed over as text."""
    return is_numeral(cell) or bool(re.fullmatch(r"[-+(]?\d*[.,]?\d+ ?[^\d\s]{1,3}", _tidy(cell)))


def is_spoilt_number(cell: str) -> bool:
    """A spreadsheet's error, or a decimal number with a typing slip in it, such as "O.125"."""
    foreign = re.sub(r"[-+\d.,]", "", _tidy(cell))
    return bool(SPREADSHEET_ERROR.match(cell) or (len(foreign) < 2 and re.search(r"[.,]\D?\d", cell)))


def _tidy(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).translate(_TIDY).strip()


def decimal_marks(
    path: Path, columns: Sequence[Sequence[str]], lines: Sequence[int], delimiter: str
) -> list[str]:
    """For each column, the mark that one of its cells shows to be the decimal one, or else another column's."""
    proven, doubtful = zip(*(_evidence(cells, lines) for cells in columns), strict=True)
    usual = next(filter(None, proven), None)
    for cell, line in filter(None, doubtful):
        if not usual and (delimiter != "," or "," in cell):
            raise InputError(
                f"{path}, line {line + 1}: in '{cell}' the mark may be a decimal one or group thousands. "
                "Give the decimal mark with --decimal . or --decimal ,"
            )
    return [mark or usual or "." for mark in proven]


def _evidence(cells: Sequence[str], lines: Sequence[int]) -> tuple[str | None, tuple[str, int] | None]:
    """The decimal mark, or else the first cell that could be read in two ways."""
    doubtful = None
    for cell, line in zip(cells, lines, strict=True):
        if ("." in cell or "," in cell) and is_numeral(cell):
            if not _GROUPED.fullmatch(_tidy(cell)):
                return re.findall("[.,]", cell)[-1], None
            doubtful = doubtful or (cell.strip(), line)
    return None, doubtful


@dataclass(frozen=True)
class Numerals:
    """Parses columns whose cells come from these lines, counted from 0."""

    path: Path
    mark: str
    lines: Sequence[int]

    def parse(self, cells: Sequence[str]) -> list[float]:
        joined = "\n".join(cells)
        if cells and self._grouping not in joined:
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
            f"'{self.mark}'. Write a plain number, its unit in the heading, and NaN for a lost turn."
        )
