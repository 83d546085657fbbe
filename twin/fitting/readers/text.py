"""Delimited text, as spreadsheets and oscilloscopes save it. What is ambiguous is refused, never guessed."""

import csv
import re
import unicodedata
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

import numpy as np

from twin.fitting.measurement import FEWEST_TURNS, Measurement, Series, as_series
from twin.fitting.readers.columns import (
    Column,
    is_unit,
    measurement_from,
    names_a_position,
    role_of,
    split_unit,
)
from twin.fitting.readers.numerals import (
    MISSING,
    SPREADSHEET_ERROR,
    Numerals,
    decimal_marks,
    is_meant_as_number,
    is_numeral,
    is_spoilt_number,
)
from twin.fitting.readers.options import ReadOptions
from twin.models.errors import InputError

MOST_BYTES = 1_000_000_000
_SAMPLE_ROWS = 200
_CHUNK_ROWS = 10_000
_EDGE_ROWS = 4
_BLANKS = " "
_EMPTY_CELL = '""'
"""As a table of one column writes it."""

Row = list[str]


def read(path: Path, options: ReadOptions) -> Measurement:
    lines = _lines(path, options.encoding)
    try:
        return _Sheet(path, lines, options).measurement()
    except csv.Error as error:
        raise InputError(f"{path} is not a table of numbers ({error}). Check --format.") from None


def _lines(path: Path, encoding: str) -> list[str]:
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"{path} is over the limit of {MOST_BYTES:,} bytes of text. Save it as NPY or HDF5.")
    try:
        # Only headings can hold other than ASCII, so a byte of another code page does no harm.
        text = path.read_text(encoding=encoding, errors="replace")
    except LookupError:
        raise InputError(f"--encoding {encoding}: there is no such encoding. Try cp1252 or utf-16.") from None
    if "\0" in text:
        raise InputError(
            f"{path} is not UTF-8 text. For a spreadsheet's 'Unicode text' give --encoding utf-16; "
            "for a binary file give --format."
        )
    return text.split("\n")


def _is_blank(line: str) -> bool:
    return line != _EMPTY_CELL and not line.strip(' \t,;|"\x1a\xa0')


def _is_comment(line: str) -> bool:
    return line[0] == "#" and not SPREADSHEET_ERROR.match(line)


def _split(lines: Iterable[str], delimiter: str) -> Iterator[Row]:
    """One row for each line, so that errors can name it."""
    for line in lines:
        if '"' in line:
            yield next(csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True))
        else:
            yield line.split(None if delimiter == _BLANKS else delimiter)


@dataclass
class _Sheet:
    path: Path
    lines: list[str]
    options: ReadOptions

    def measurement(self) -> Measurement:
        self._survey()
        if len(self.filled) < len(self.places) >= FEWEST_TURNS:
            self._transpose()
        body = self._body()
        headings, units = self._headings(body.start)
        numbers = self._numbers(body)
        columns = [
            Column(name, values, unit or listed.strip("()[] "))
            for heading, listed, values in zip(headings, units, numbers, strict=True)
            for name, unit in [split_unit(heading)]
        ]
        after = [number + 1 for number in self._within(body.stop, len(self.lines))[:1]]
        notes = [f"The text from line {line} on was left out." for line in after]
        measurement = measurement_from(self.path, columns, self.options, notes)
        if len(measurement.channels) + (measurement.action is not None) == len(columns):
            self._refuse_empty_rows(body)
        return measurement

    def _survey(self) -> None:
        """Learn the delimiter and the columns with numbers from the middle, far from titles and footers."""
        self.filled = [number for number, line in enumerate(self.lines) if not _is_blank(line)]
        middle = self.filled[len(self.filled) // 2 :]
        sample = [self.lines[number] for number in middle[:: max(len(middle) // _SAMPLE_ROWS, 1)]]
        self.delimiter = self._delimiter(sample)
        rows = list(_split(sample, self.delimiter))
        self.places = []
        for place, cells in enumerate(zip_longest(*rows, fillvalue="")):
            stated = [cell.strip() for cell in cells if cell.strip()]
            numeric = sum(is_meant_as_number(cell) or cell.lower() in MISSING for cell in stated)
            if 2 * numeric > len(stated) and 10 * len(stated) > len(rows):
                self.places.append(place)
        if not self.places:
            raise InputError(
                f"{self.path} holds no column of numbers. Save one row a turn, or check --format."
            )

    def _delimiter(self, sample: list[str]) -> str:
        def mostly(pattern: str) -> bool:
            return 2 * sum(bool(re.search(pattern, line)) for line in sample) > len(sample)

        for mark in ";\t|":
            if mostly(re.escape(mark)):
                return mark
        if not mostly(",") or (self.options.decimal == "," and not mostly('"')):
            return _BLANKS
        if mostly(r"^\s*[-+\d,eE]+( +[-+\d,eE]+)+\s*$") and not mostly(r", |,$"):
            return _BLANKS
        if self.options.decimal or not mostly(r"^\s*[-+−]?\d+,\d+([eE][-+]?\d+)?\s*$"):  # noqa: RUF001
            return ","
        # "0,125" is one number or two. Only a heading or a column that counts can tell.
        firsts = [line.partition(",")[0].strip() for line in sample]
        head = (self.lines[number] for number in self.filled[:_SAMPLE_ROWS])
        titles = [line for line in head if not is_numeral(line.partition(",")[0].strip())]
        if titles:
            return "," if "," in titles[-1] else _BLANKS
        if all(first.isdigit() for first in firsts) and list(map(int, firsts)) == sorted(
            set(map(int, firsts))
        ):
            return ","
        raise InputError(
            f"{self.path}: '{sample[0].strip()}' may be one number with a decimal comma, or two. "
            "Give --decimal , for one or --decimal . for two."
        )

    def _transpose(self) -> None:
        """Turn a file with one row for each monitor into one with a column for each."""
        rows = _split((self.lines[number] for number in self.filled), self.delimiter)
        wide = [row for row in rows if len(row) >= FEWEST_TURNS]
        self.lines = ["\t".join(cells) + "\t" for cells in zip_longest(*wide, fillvalue="")]
        self._survey()

    def _within(self, start: int, stop: int) -> list[int]:
        """The numbers of those lines that are not blank."""
        return self.filled[bisect_left(self.filled, start) : bisect_left(self.filled, stop)]

    def _cells(self, number: int) -> Row:
        return self._picked(next(_split([self.lines[number]], self.delimiter)))

    def _picked(self, row: Row) -> Row:
        return [row[place].strip() if place < len(row) else "" for place in self.places]

    def _is_data(self, number: int) -> bool:
        cells = self._cells(number)
        stated = self.lines[number] == _EMPTY_CELL or any(cell.strip("-") for cell in cells)
        return stated and all(is_meant_as_number(cell) or cell.lower() in MISSING for cell in cells)

    def _body(self) -> range:
        """The lines from the first row of numbers to the last."""
        start, run = None, 0
        for number in self.filled:
            # A title block may hold numbers too, but not many rows of them alone.
            start, run = (number if start is None else start, run + 1) if self._is_data(number) else (None, 0)
            if run == FEWEST_TURNS // 2:
                break
        if start is None:
            raise InputError(f"{self.path} holds no rows of numbers alone. Save one row a turn.")
        self._refuse_slip_before(start)
        return range(start, next(number for number in reversed(self.filled) if self._is_data(number)) + 1)

    def _refuse_slip_before(self, start: int) -> None:
        """A bad cell in one of the first rows must not pass for a heading, and take the rows above with it."""
        before = [number for number in self._within(0, start)[-2:] if not _is_comment(self.lines[number])]
        if not before:
            return
        first, *others = self._cells(before[-1])
        slip = is_numeral(first) or is_spoilt_number(first)
        if not (slip or role_of(first) or is_unit(first) or split_unit(first)[1]) and before[1:]:
            above = self._heading_cells(before[0])
            follows_table = self._is_data(before[0]) or any(map(names_a_position, above))
            slip = follows_table and all(map(is_numeral, others))
        if slip:
            self._numbers(range(before[-1], start))

    def _headings(self, start: int) -> tuple[Row, Row]:
        units = [""] * len(self.places)
        for number in reversed(self._within(0, start)[-3:]):
            cells = self._heading_cells(number)
            if any(cells) and all(is_unit(cell) for cell in cells if cell):
                units = cells
            elif (all(cells[1:]) and not any(map(is_numeral, cells[1:]))) or any(map(role_of, cells[1:])):
                return [
                    cell or f"column {place + 1}" for cell, place in zip(cells, self.places, strict=True)
                ], units
        return [f"column {place + 1}" for place in self.places], units

    def _heading_cells(self, number: int) -> Row:
        line = unicodedata.normalize("NFKC", self.lines[number]).lstrip("#% ")
        if self.delimiter == _BLANKS and '"' not in line:
            row = [line] if self.places == [0] else re.findall(r"\S+(?: +[(\[]\S*[)\]])?", line)
            row = line.split() if line.startswith(("(", "[")) else row
        else:
            row = next(_split([line], self.delimiter))
        return self._picked(row)

    def _numbers(self, body: range) -> list[Series]:
        numbers, parts = self._within(body.start, body.stop), []
        marks = [self.options.decimal] * len(self.places) if self.options.decimal else []
        for first in range(0, len(numbers), _CHUNK_ROWS):
            chunk = numbers[first : first + _CHUNK_ROWS]
            part = self._plain_numbers(chunk, marks[0]) if len(set(marks)) == 1 else None
            if part is None:
                chunk = [number for number in chunk if not _is_comment(self.lines[number])]
                rows = _split((self.lines[number] for number in chunk), self.delimiter)
                cells = list(zip_longest(*rows, fillvalue=""))
                columns = [cells[at] if at < len(cells) else ("",) * len(chunk) for at in self.places]
                marks = marks or decimal_marks(self.path, columns, chunk, self.delimiter)
                parsers = (Numerals(self.path, mark, chunk) for mark in marks)
                part = as_series([each.parse(cells) for each, cells in zip(parsers, columns, strict=True)])
            parts.append(part)
        return list(np.concatenate(parts, axis=1))

    def _plain_numbers(self, chunk: list[int], mark: str) -> Series | None:
        """A row for each column, several times as fast as cell by cell. None if any cell needs a closer look."""
        text = "\n".join([self.lines[number] for number in chunk])
        if '"' in text or "#" in text or (mark == "," and ("." in text or self.delimiter == ",")):
            return None
        lines, delimiter = text.replace(mark, ".").split("\n"), self.delimiter.strip(_BLANKS) or None
        with suppress(ValueError):
            return as_series(np.loadtxt(lines, delimiter=delimiter, usecols=self.places, ndmin=2).T)
        return None

    def _refuse_empty_rows(self, body: range) -> None:
        """Without an axis, an empty row may be a lost turn or mere spacing, and the phase depends on which."""
        # Among the outermost rows it makes no difference to a fit.
        inside = self._within(body.start, body.stop)[_EDGE_ROWS:-_EDGE_ROWS]
        steps = np.diff(inside)
        if steps.min() != steps.max():
            raise InputError(
                f"{self.path}, line {inside[np.argmax(steps > steps.min())] + 2}: this empty row may be a lost "
                "turn or mere spacing. Write NaN for a lost turn, remove the row, or add a column 'turn'."
            )
