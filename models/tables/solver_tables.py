"""What tables of impedance and of wake share: how they are opened, and how their headings are understood."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from twin.models.errors import InputError
from twin.models.tables.columns import Column, Sheet, is_unit, split_unit
from twin.models.tables.sdds import MAGIC, read_sdds
from twin.models.tables.text import TextReader

_LARGEST_BYTES = 64 << 20
_COMPLEX = re.compile(r"\(?([-+]?[\d.]+(?:[eE][-+]?\d+)?)([-+][\d.]+(?:[eE][-+]?\d+)?)[ji]\)?")
_MEANINGS = {
    "frequency": "f freq frequency frequencies frequenz",
    "real": "re real resistance",
    "imaginary": "im imag imaginary reactance",
    "magnitude": "abs mag magnitude modulus",
    "phase": "phase angle arg",
    "delay": "t time s distance",
    "wake": "w wp wake",
    "x": "x horizontal",
    "y": "y vertical",
    "z": "l long longitudinal",
    "xy": "zt trans transverse perp",
    "": "z impedance of part total dip dipolar potential function",
}
_PLANES = {"x", "y", "z", "xy"}
_QUANTITIES = [meaning for meaning in _MEANINGS if meaning and meaning not in _PLANES]
_MEANING_OF = {word: meaning for meaning, words in _MEANINGS.items() for word in words.split()}
_WORD = re.compile("|".join(sorted(_MEANING_OF, key=len, reverse=True)))
# After a number, as in "a resonator at 40 GHz", a unit belongs to that number.
_CHANGES_THE_MEANING = re.compile(
    r"\|z\||(?<![a-z\d])(?<!\d )([kmgt](hz| ?ohms?|Ω)|abs|magnitude|phase|omega|rad/s|z\)?/n)(?![a-z])", re.I
)


def contents(path: Path) -> bytes:
    try:
        if path.stat().st_size > _LARGEST_BYTES:
            raise InputError(f"{path}: larger than {_LARGEST_BYTES >> 20} MiB. Thin out the table.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check the table's name in the scenario.") from None


def _meanings(name: str) -> set[str] | None:
    """None if a word is unknown. Solvers run words together, as in ReZlong."""
    letters = re.sub(r"[\W\d_]", " ", name.lower().replace("|", " abs "))
    return None if _WORD.sub("", letters).strip() else {_MEANING_OF[word] for word in _WORD.findall(letters)}


def _is_heading(cell: str) -> bool:
    name, unit = split_unit(cell)
    meanings = _meanings(name) or set()
    return "frequency" in meanings or ("delay" in meanings and bool(unit) and is_unit(unit))


@dataclass
class SolverTable:
    """A file's columns for one plane, by the quantity that they hold. One of unknown meaning is under ""."""

    path: Path
    content: bytes
    plane: str

    def __post_init__(self) -> None:
        is_sdds = self.content.startswith(MAGIC)
        self.sheet, imaginary = (read_sdds(self.path), None) if is_sdds else self._text_sheets()
        columns, headings = self.sheet.columns, self.sheet.headings
        known = [each for each in columns if (_meanings(each.name) or set()) & {*_QUANTITIES}]
        # A comment of plain words above the numbers is no heading.
        prose = not known and all(
            re.fullmatch(r"[#%] ?\w\w+( \w\w+| a)*", self.sheet.titles[at]) for at in headings
        )
        self.headed = bool(known) or is_sdds or not prose
        for number, line in self.sheet.titles.items():
            stated = self.headed and (number in headings or any(each.unit for each in known))
            if not stated and (found := _CHANGES_THE_MEANING.search(line)):
                raise InputError(
                    f"{self.path}, line {number}: cannot tell which column '{found[0]}' is about. Use one heading, "
                    "as in 'frequency (GHz), real (ohm), imaginary (ohm)'."
                )
        self.found: dict[str, list[Column]] = {}
        for column in columns:
            self._sort_in(column)
        if imaginary and len(columns) == 2 and "" in self.found:
            real = self.found[""].pop()
            self.found |= {"real": [real], "imaginary": [replace(real, values=imaginary.columns[1].values)]}

    def _text_sheets(self) -> tuple[Sheet, Sheet | None]:
        """A table with complex numbers is read twice: with their real parts, and with their imaginary parts."""
        text = self.content.decode("utf-8-sig", "replace") + "\n"
        reader = TextReader(self.path, _is_heading)
        if not _COMPLEX.search(text):
            return reader.read(text.splitlines()), None
        real, imaginary = (reader.read(_COMPLEX.sub(part, text).splitlines()) for part in (r"\1", r"\2"))
        return real, imaginary

    def _sort_in(self, column: Column) -> None:
        name, unit = column.name, column.unit
        (bare, outer), (words, inner) = split_unit(name), split_unit(unit)
        if not is_unit(unit) and _meanings(words):  # As in "Re(Zlong)", "Z [Re / Ohm]" and "Z / Ohm [Re]".
            name, unit = f"{bare} {words}", inner or outer
        meanings = _meanings(name) if self.headed else set()
        if meanings is not None and all(self.plane in each for each in meanings & _PLANES):
            quantity = "+".join(each for each in _QUANTITIES if each in meanings)
            self.found.setdefault(quantity, []).append(Column(name, column.values, unit))

    def take(self, *quantities: str) -> list[Column] | None:
        """One column for each quantity, in rising order of the first. Rows that repeat count once."""
        if any(len(self.found.get(each, ())) != 1 for each in quantities):
            return None
        columns = [self.found[each][0] for each in quantities]
        rows = np.array([each.values for each in columns])
        self.refuse_rows(~np.isfinite(rows).all(0), "this row needs finite numbers in each column")
        _, firsts, places = np.unique(rows[0], return_index=True, return_inverse=True)
        differs = np.linalg.norm(rows[1:] - rows[1:, firsts[places]], axis=0) > 1e-3 * np.linalg.norm(
            rows[1:], axis=0
        )
        self.refuse_rows(differs, f"two rows give different values for this {quantities[0]}. Remove one")
        if len(firsts) < 2:
            raise InputError(f"{self.path}: one row of numbers is no table. Give at least two.")
        return [replace(each, values=each.values[firsts]) for each in columns]

    def refuse_rows(self, bad: NDArray[np.bool_], reason: str) -> None:
        if bad.any():
            row, lines = int(bad.argmax()), self.sheet.lines
            raise InputError(
                f"{self.path}, {f'row {row + 1}' if lines is None else f'line {lines[row]}'}: {reason}."
            )

    def refuse_heading(self, reason: str) -> NoReturn:
        line = f", line {self.sheet.headings[0]}" if self.headed and self.sheet.headings else ""
        names = [f"{each.name} [{each.unit}]".removesuffix(" []") for each in self.sheet.columns]
        raise InputError(f"{self.path}{line}: the columns are {', '.join(map(repr, names))}. {reason}.")
