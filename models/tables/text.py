"""Delimited text, as spreadsheets and instruments save it. What is ambiguous is refused, never guessed."""

import csv
import re
import unicodedata
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice, zip_longest
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from twin.models.errors import InputError
from twin.models.tables import numerals
from twin.models.tables.columns import Column, Sheet, is_unit, split_unit
from twin.models.tables.numerals import MISSING, SPREADSHEET_ERROR, is_numeral, is_value

_CHUNK_ROWS = 10_000
_CHUNK_CELLS = 50_000
_LEAST_NUMBERED_COLUMNS = 8
"""A first row that counts so many columns is a heading, as pandas writes it, and no data."""
_SAMPLE_ROWS = 200
_RUN_ROWS = 16
"""A title block may hold numbers too, but not this many rows of them alone."""
_BLANKS = " "
_EMPTY_CELL = '""'
"""As a table of one column writes it."""
_COMMENT = re.compile(rf"(^ *|(?<=\d) *)(?!{SPREADSHEET_ERROR})#.*")

Line = tuple[int, str]


@dataclass
class TextReader:
    """Learns the layout from the first lines, then reads in chunks, so that only the numbers take memory."""

    path: Path
    is_heading: Callable[[str], object]
    """Whether a cell is, beyond doubt, the name of a column that the caller expects."""
    decimal: str | None = None
    transposed: bool | None = None
    """Whether each quantity has a row, not a column. By default the names tell, or else the longer side."""

    def read(self, text: Iterable[str]) -> Sheet:
        filled = (
            (number, line.rstrip("\n"))
            for number, line in enumerate(text, 1)
            if line.strip(' \t,;|"\x1a\xa0\n') or line.rstrip("\n") == _EMPTY_CELL
        )
        head = list(islice(filled, _CHUNK_ROWS))
        self._survey([line for _, line in head])
        if self._is_transposed(head):
            cells = (self._split(line) for _, line in chain(head, filled))
            wide = [row for row in cells if len(row) >= min(len(self.places), 2 * _RUN_ROWS)]
            lines = ("\t".join(column) + "\t" for column in zip_longest(*wide, fillvalue=""))
            return replace(self, transposed=False).read(lines)
        start = self._first_row(head)
        start += self._numbers_the_columns(head[start][1]) and start + 1 < len(head)
        names, units, headings = self._headings(head[:start])
        self.marks = [self.decimal] * len(self.places) if self.decimal else []
        parts, numbers, comments, footer = [], [], set[int](), list[Line]()
        body = chain(head[start:], filled)
        chunk_rows = min(max(_CHUNK_CELLS // len(self.places), _RUN_ROWS), _CHUNK_ROWS)
        while chunk := list(islice(body, chunk_rows)):
            # Text is a footer only if no row follows it.
            rows = footer + chunk
            end = next((at + 1 for at in reversed(range(len(rows))) if self._is_row(rows[at][1])), 0)
            rows, footer = (rows[:end], rows[end:]) if len(rows) - end <= _CHUNK_ROWS else (rows, [])
            comments |= {number for number, line in rows if "#" in line and _COMMENT.match(line)}
            if rows := [each for each in rows if each[0] not in comments] if comments else rows:
                parts.append(self._numbers(rows))
                numbers.append(np.array([number for number, _ in rows], np.int32))
        columns = [
            Column(name, np.concatenate([part[at] for part in parts]), units[at].strip("()[] ") or unit)
            for at, (name, unit) in enumerate(map(split_unit, names))
        ]
        return Sheet(
            columns,
            lines=np.concatenate(numbers),
            titles=dict(head[:start]),
            headings=headings,
            comment_lines=sorted(comments),
            footer_line=footer[0][0] if footer else None,
            empty_columns=self.empty_columns,
        )

    def _is_transposed(self, head: list[Line]) -> bool:
        if self.transposed is not None:
            return self.transposed
        if not len(head) < len(self.places) >= 2 * _RUN_ROWS:
            return False
        widest = next(line for _, line in head if len(self._split(line)) >= 2 * _RUN_ROWS)
        rows_have_names, columns_have_names = self.places[0] > 0, not self._is_row(widest)
        return rows_have_names or not columns_have_names

    def _numbers_the_columns(self, line: str) -> bool:
        cells = [cell for cell in self._picked(self._split(line)) if cell]
        counts = ([str(first + place) for place in range(len(cells))] for first in (0, 1))
        return len(cells) >= _LEAST_NUMBERED_COLUMNS and cells in counts

    def _survey(self, head: list[str]) -> None:
        """Learn the delimiter and the columns with numbers from the later rows, far from titles."""
        if any("\0" in line for line in head):
            raise InputError(
                f"{self.path} is not UTF-8 text. Save it so, or for a spreadsheet's 'Unicode text' give twin fit "
                "--encoding utf-16, and for a binary file --format."
            )
        rows = [line for line in head if re.search(r"(?<![^\W\d])\d", _COMMENT.sub("", line[:500]))]
        sample = rows[-max(len(rows) // 2, 3) :: max(len(rows) // 2 // _SAMPLE_ROWS, 1)]
        self.delimiter, self.places = self._delimiter(sample, head), []
        columns, self.empty_columns = list(zip_longest(*map(self._split, sample), fillvalue="")), 0
        # A delimiter at the end of each row begins no column, unless the heading names one there.
        firsts = map(self._split, head[:_RUN_ROWS])
        width = len(columns) - (
            not any(len(row) == len(columns) and row[-1].strip() for row in firsts if row)
        )
        for place, cells in enumerate(columns):
            stated = [cell.strip() for cell in cells if cell.strip()]
            self.empty_columns += not stated and place < width
            numeric = sum(is_value(cell) or cell.lower() in MISSING for cell in stated)
            if 2 * numeric > len(stated) and 10 * len(stated) > len(sample):
                self.places.append(place)
        if not self.places:
            raise InputError(f"{self.path} holds no column of numbers. Check the file and its format.")

    def _delimiter(self, sample: list[str], head: list[str]) -> str:
        def mostly(pattern: str) -> bool:
            return 2 * sum(bool(re.search(pattern, line)) for line in sample) > len(sample)

        if mark := next((mark for mark in ";\t|" if mostly(re.escape(mark))), None):
            return mark
        if not mostly(",") or (self.decimal == "," and not mostly('"')):
            return _BLANKS
        if mostly(r"^\s*[-+\d,eE]+( +[-+\d,eE]+)+\s*$") and not mostly(r", |,$"):
            return _BLANKS
        if self.decimal or not mostly(r"^\s*[-+−]?\d+,\d+([eE][-+]?\d+)?\s*$"):  # noqa: RUF001
            return ","
        # "0,125" is one number or two. Only a heading or a column that counts can tell.
        if titles := [line for line in head[:_SAMPLE_ROWS] if not is_numeral(line.partition(",")[0])]:
            return "," if "," in titles[-1] else _BLANKS
        firsts = [int(first) if (first := line.partition(",")[0].strip()).isdigit() else 0 for line in sample]
        if firsts == sorted(set(firsts)):
            return ","
        raise InputError(
            f"{self.path}: '{sample[0].strip()}' may be one number with a decimal comma, or two. "
            "Give --decimal , for one or --decimal . for two."
        )

    def _split(self, line: str) -> list[str]:
        line = _COMMENT.sub("", line) if "#" in line else line
        if '"' in line:
            with suppress(csv.Error):
                return next(csv.reader([line.strip(" ")], delimiter=self.delimiter, skipinitialspace=True))
        return line.split(None if self.delimiter == _BLANKS else self.delimiter)

    def _picked(self, row: list[str]) -> list[str]:
        """The cells in the columns of numbers."""
        return [row[place].strip() if place < len(row) else "" for place in self.places]

    def _is_row(self, line: str) -> bool:
        cells = self._picked(self._split(line))
        stated = line == _EMPTY_CELL or any(cell.strip("-") for cell in cells)
        return is_value(cells[0]) or (
            stated and all(is_value(cell) or cell.lower() in MISSING for cell in cells)
        )

    def _first_row(self, head: list[Line]) -> int:
        """Where in `head` the first long run of rows begins, or else the longest."""
        start, run, longest = 0, list[int](), 0
        for at, (_, line) in enumerate(head):
            run = [*run, at] if self._is_row(line) else run if _COMMENT.match(line) and run[1:] else []
            start, longest = (run[0], len(run)) if len(run) > longest else (start, longest)
            if longest == _RUN_ROWS:
                break
        if not longest:
            raise InputError(f"{self.path} holds no rows of numbers alone. Check the file and its format.")
        # A bad cell in one of the first rows must not pass for a heading, and take the rows above with it.
        if start > 1 and not _COMMENT.match(head[start - 1][1]):
            above, (first, *others) = head[start - 2][1], self._heading_cells(head[start - 1][1])
            in_table = self._is_row(above) or any(map(self.is_heading, self._heading_cells(above)))
            if in_table and first.strip("-") and all(map(is_numeral, others)):
                return start - (not (self.is_heading(first) or is_unit(first)))
        return start

    def _headings(self, titles: list[Line]) -> tuple[list[str], list[str], tuple[int, ...]]:
        """The columns' names and units, and the lines that gave them: among the last three titles, nearest first."""
        names, units, used = [""] * len(self.places), [""] * len(self.places), list[int]()
        for number, line in [each for each in titles if re.search(r"\w", each[1])][:-4:-1]:
            cells = self._heading_cells(line)
            if any(cells) and all(is_unit(cell) for cell in cells if cell):
                units, used = cells, [number]
            elif any(map(self.is_heading, cells)) or all(cell and not is_numeral(cell) for cell in cells[1:]):
                names, used = cells, [number, *used]
                break
        return (
            [name or f"column {at + 1}" for name, at in zip(names, self.places, strict=True)],
            units,
            tuple(used),
        )

    def _heading_cells(self, line: str) -> list[str]:
        spaced = self.delimiter == _BLANKS or line[0] in "#%"
        line = unicodedata.normalize("NFKC", line).lstrip("#% ")
        if '"' in line or (self.delimiter != _BLANKS and self.delimiter in line):
            return self._picked(self._split(line.replace("\t", " ") if self.delimiter == _BLANKS else line))
        row = re.split(r"\s*\t\s*|\s{2,}|[,;] *", line.strip())
        if spaced and len(row) != self.places[-1] + 1:
            # A unit in brackets, or after a slash, belongs to the name before it.
            row = line.split() if line[:1] in "([" else re.split(r"(?<![\s/])\s+(?![\s(\[/])", line)
        return self._picked([line] if self.places == [0] or len(row) <= self.places[-1] else row)

    def _numbers(self, rows: list[Line]) -> NDArray[np.float64]:
        """A row for each column."""
        text = "\n".join([line for _, line in rows])
        has_marks = "." in text or ("," in text and (self.delimiter != "," or '"' in text))
        if not (self.marks or has_marks):
            # Whole numbers tell nothing of the decimal mark, so it is left to later rows.
            return self._parsed(rows, text, ["."] * len(self.places))
        self.marks = self.marks or self._decimal_marks(*self._cells(rows))
        return self._parsed(rows, text, self.marks)

    def _parsed(self, rows: list[Line], text: str, marks: list[str]) -> NDArray[np.float64]:
        mark = marks[0] if len(set(marks)) == 1 else None
        if mark and not (
            '"' in text or "#" in text or (mark == "," and ("." in text or self.delimiter == ","))
        ):
            with suppress(ValueError):  # Several times as fast, unless a cell needs a closer look.
                lines, delimiter = text.replace(mark, ".").split("\n"), self.delimiter.strip(_BLANKS) or None
                return np.loadtxt(lines, delimiter=delimiter, usecols=self.places, ndmin=2).T
        columns, numbers = self._cells(rows)
        pairs = zip(columns, marks, strict=True)
        return np.array([numerals.parse(cells, mark, self.path, numbers) for cells, mark in pairs])

    def _cells(self, rows: list[Line]) -> tuple[list[tuple[str, ...]], list[int]]:
        """Column by column, and the rows' line numbers."""
        columns = list(zip(*(self._picked(self._split(line)) for _, line in rows), strict=True))
        return columns, [number for number, _ in rows]

    def _decimal_marks(self, columns: list[tuple[str, ...]], numbers: list[int]) -> list[str]:
        """For each column, the mark that one of its cells shows to be the decimal one, or else another column's."""
        proven = [numerals.decimal_mark(cells) for cells in columns]
        usual = next(filter(None, proven), None)
        numbered = (each for cells in columns for each in zip(numbers, cells, strict=True))
        for number, cell in () if usual else numbered:
            if numerals.is_grouped(cell) and ("," in cell or ("." in cell and self.delimiter not in ", ")):
                raise InputError(
                    f"{self.path}, line {number}: in '{cell}' the mark may be a decimal one or group thousands. "
                    "Write one more decimal, or give twin fit --decimal . or --decimal ,"
                )
        return [mark or usual or "." for mark in proven]
