"""Read a user's table of impedance against frequency."""

import csv
import math
import re
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from twin.models.errors import InputError
from twin.models.vlasov.impedance import Table

_LARGEST_BYTES = 64 << 20
_COLUMN_NAMES = (
    r"^\W*f(req|\b|_)",
    r"(^|[^a-z]|^z)re(al|z|[^a-z]|$)",
    r"(^|[^a-z]|^z)im(ag|z|[^a-z]|$)",
)
# After a number, as in "a resonator at 40 GHz", a unit belongs to that number.
_SCALED_UNIT = re.compile(r"(?<![a-z\d])(?<!\d )([kmgt])(hz|ohm|Ω)", re.IGNORECASE)
_OTHER_QUANTITY = re.compile(
    r"\|z\||(?<![a-z])(abs|mag|magnitude|phase|omega|rad/s|z\)?/n|(ohms?|Ω) ?/ ?m)(?![a-z])", re.IGNORECASE
)
_PREFIXES = {"k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12}


class _Header(NamedTuple):
    columns: list[int]
    """Of the frequency, the real and the imaginary part."""
    factors: list[float]


def read_table(path: Path) -> Table:
    """Rows of frequency in Hz, real and imaginary part in ohms, unless a header names another order or unit."""
    try:
        status = path.stat()
        if status.st_size > _LARGEST_BYTES:
            raise InputError(f"{path}: larger than {_LARGEST_BYTES >> 20} MiB. Thin out the table.")
        return _parsed(path, path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check beam.impedance_file.") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: byte {error.start} is not UTF-8. Save the table as UTF-8 text.") from None


@lru_cache(maxsize=2)
def _parsed(path: Path, text: str) -> Table:
    """Every episode asks again, and must get the same `Table` to share its developed bunch."""
    rows: list[list[float]] = []
    titles: dict[str, str] = {}
    header = None
    for number, whole in enumerate(text.splitlines(), 1):
        line, place = whole.partition("#")[0].strip(), f"{path}, line {number}"
        if not rows and not re.match(r"""["']?([-+.\d]|nan\b|inf\b)""", line, re.IGNORECASE):
            titles[place] = whole.strip().lstrip("#% ")
        elif line.strip(",;"):
            header = header if rows else _header(titles)
            rows.append(_row(line, header, place))
    if len(rows) < 2:
        raise InputError(f"{path}: {len(rows)} rows of numbers. An impedance table needs at least two.")
    frequency_hz, real, imaginary = (np.array(sorted(rows)) * (header.factors if header else 1)).T
    if len(repeated := frequency_hz[1:][np.diff(frequency_hz) == 0]):
        raise InputError(f"{path}: the frequency {repeated[0]:g} Hz has two rows. Remove one.")
    if frequency_hz[-1] < 1e8:
        raise InputError(
            f"{path}: the highest frequency is {frequency_hz[-1]:g} Hz, far below any bunch's spectrum. "
            "Name the unit in a header, as in 'frequency (GHz), real, imaginary'."
        )
    return Table(frequency_hz, real + 1j * imaginary)


def _cells(line: str) -> list[str]:
    separator = next((each for each in ";\t," if each in line), None)
    if separator is None:
        # A unit in brackets, or after a slash, belongs to the name before it.
        return re.split(r"(?<![\s/])\s+(?![\s(\[/])", line)
    return next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True))


def _header(titles: dict[str, str]) -> _Header | None:
    """From the lines of text above the numbers, which may be comments."""
    header = None
    for place, line in titles.items():
        names = _cells(line)
        found = [
            [index for index, name in enumerate(names) if re.search(pattern, name.lower())]
            for pattern in _COLUMN_NAMES
        ]
        if (found[0] or found[1]) and (other := _OTHER_QUANTITY.search(line)):
            raise InputError(
                f"{place}: the header names '{other[0]}'. Give the frequency, and the real and imaginary part "
                "of the whole ring's longitudinal impedance in ohms."
            )
        if all(len(each) == 1 for each in found):
            header = _Header([each[0] for each in found], [_factor(names[each[0]]) for each in found])
        elif (unit := _SCALED_UNIT.search(line)) and (header is None or max(header.factors) == 1):
            raise InputError(
                f"{place}: cannot tell which column is in {unit[0]}. "
                "Use one header, as in 'frequency (GHz), real (ohm), imaginary (ohm)'."
            )
    return header


def _factor(name: str) -> float:
    unit = _SCALED_UNIT.search(name)
    if unit is None:
        return 1.0
    return 1e-3 if unit[1] == "m" and unit[2].lower() != "hz" else _PREFIXES[unit[1].lower()]


def _row(line: str, header: _Header | None, place: str) -> list[float]:
    try:
        cells = _cells(line)
        chosen = [cells[each] for each in header.columns] if header else filter(str.strip, cells)
        frequency, real, imaginary = map(float, chosen)
    except (ValueError, IndexError):
        raise InputError(
            f"{place}: cannot read '{line[:80]}'. Write three numbers with decimal points: frequency in Hz, "
            "real and imaginary part in ohms."
        ) from None
    if not (math.isfinite(frequency + real + imaginary) and frequency >= 0):
        raise InputError(f"{place}: '{line[:80]}' needs finite numbers and a frequency of zero or more.")
    return [frequency, real, imaginary]
