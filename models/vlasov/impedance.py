"""Longitudinal impedances per turn, in ohms. A positive real part takes energy; an inductance is positive imaginary."""

import csv
import math
import re
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from twin.models.errors import InputError
from twin.models.vlasov.ring import LIGHT_SPEED_M_S

Floats = NDArray[np.float64]
Ohms = NDArray[np.complex128]

_VACUUM_OHM = 376.730_313
# Higher modes of the chamber add less than 1e-5 of the sum.
_LARGEST_AIRY_ARGUMENT = 60.0
_LARGEST_TABLE_BYTES = 64 << 20
_COLUMN_NAMES = (r"^f(req|\b|_)", r"(^|[^a-z]|^z)re(al|z|[^a-z]|$)", r"(^|[^a-z]|^z)im(ag|z|[^a-z]|$)")


class Impedance(Protocol):
    def __call__(self, frequency_hz: Floats) -> Ohms: ...

    def __hash__(self) -> int: ...


def _harmonic(frequency_hz: Floats, radius_m: float) -> Floats:
    return frequency_hz * 2 * math.pi * radius_m / LIGHT_SPEED_M_S


@dataclass(frozen=True)
class FreeSpace:
    """Coherent synchrotron radiation from one full circle, without a chamber."""

    bending_radius_m: float

    def __call__(self, frequency_hz: Floats) -> Ohms:
        unit = _VACUUM_OHM * math.gamma(2 / 3) / 3 ** (1 / 3) * complex(math.sqrt(3), 1) / 2
        return np.asarray(unit * np.cbrt(_harmonic(frequency_hz, self.bending_radius_m)), np.complex128)


@dataclass(frozen=True)
class ParallelPlates:
    """The same between two conducting plates (Murphy, Krinsky and Gluckstern, Part. Accel. 57, 9 (1997))."""

    bending_radius_m: float
    gap_m: float

    def __call__(self, frequency_hz: Floats) -> Ohms:
        from scipy.special import airy

        aspect = self.gap_m / self.bending_radius_m
        harmonic = np.maximum(_harmonic(frequency_hz, self.bending_radius_m), 1e-9)
        reach = (harmonic * aspect**1.5) ** (-4 / 3)
        lowest = math.pi**2 * reach / 2 ** (2 / 3)
        # With this many modes the plates no longer matter.
        unshielded = lowest < 1e-2
        total = np.zeros(harmonic.shape, np.complex128)
        mode = 1
        while (counted := ~unshielded & (mode**2 * lowest < _LARGEST_AIRY_ARGUMENT)).any():
            u = mode**2 * lowest[counted]
            ai, ai_slope, bi, bi_slope = airy(u)
            total[counted] += ai_slope * (ai_slope - 1j * bi_slope) + u * ai * (ai - 1j * bi)
            mode += 2
        shielded = 4 * math.pi**2 * 2 ** (1 / 3) * _VACUUM_OHM * harmonic * aspect * reach * total
        return np.where(unshielded, FreeSpace(self.bending_radius_m)(frequency_hz), shielded)


@dataclass(frozen=True)
class Table:
    """Linear between the rows, down to zero at zero frequency, and zero above the last row."""

    frequency_hz: tuple[float, ...]
    ohms: tuple[complex, ...]

    def __call__(self, frequency_hz: Floats) -> Ohms:
        known, ohms = self.frequency_hz, self.ohms
        if known[0] > 0:
            known, ohms = (0.0, *known), (0j, *ohms)
        return np.asarray(np.interp(frequency_hz, known, ohms, right=0), np.complex128)


def read_table(path: Path) -> Table:
    """Read rows of frequency in Hz, real and imaginary part in ohms, in that order unless a header names them."""
    rows: list[tuple[float, complex]] = []
    columns = None
    for number, whole in enumerate(_text(path).splitlines(), 1):
        line, place = whole.partition("#")[0].strip(), f"{path}, line {number}"
        if not rows and re.match(r'"?(?!nan\b|inf\b)[^\W\d]', line, re.IGNORECASE):
            columns = _named_columns(line, place) or columns
        elif line.strip(",;"):
            rows.append(_row(line, columns, place))
    rows.sort(key=lambda row: row[0])
    if len(rows) < 2:
        raise InputError(f"{path}: {len(rows)} rows of numbers. An impedance table needs at least two.")
    frequency_hz, ohms = zip(*rows, strict=True)
    if repeated := [low for low, high in pairwise(frequency_hz) if low == high]:
        raise InputError(f"{path}: the frequency {repeated[0]:g} Hz has two rows. Remove one.")
    if frequency_hz[-1] < 1e6:
        raise InputError(
            f"{path}: the highest frequency is {frequency_hz[-1]:g} Hz. Give frequencies in Hz, not GHz."
        )
    return Table(frequency_hz, ohms)


def _text(path: Path) -> str:
    try:
        if path.stat().st_size > _LARGEST_TABLE_BYTES:
            raise InputError(f"{path}: larger than {_LARGEST_TABLE_BYTES >> 20} MiB. Thin out the table.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}. Check beam.impedance_file.") from None
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: byte {error.start} is not UTF-8. Save the table as UTF-8 text.") from None


def _cells(line: str) -> list[str]:
    separator = next((each for each in ";\t," if each in line), None)
    if separator is None:
        # A unit in brackets belongs to the name before it.
        return re.split(r"\s+(?![\s(\[])", line)
    return next(csv.reader([line[: csv.field_size_limit()]], delimiter=separator, skipinitialspace=True))


def _named_columns(line: str, place: str) -> list[int] | None:
    if unit := re.search(r"[kmgt]hz|[km]ohm|[km]Ω", line, re.IGNORECASE):
        raise InputError(f"{place}: the header names the unit {unit[0]}. Convert the table to Hz and ohms.")
    names = [cell.lower() for cell in _cells(line)]
    found = [
        [index for index, name in enumerate(names) if re.search(pattern, name)] for pattern in _COLUMN_NAMES
    ]
    return [each[0] for each in found] if all(len(each) == 1 for each in found) else None


def _row(line: str, columns: list[int] | None, place: str) -> tuple[float, complex]:
    try:
        cells = _cells(line)
        chosen = (
            [cells[column] for column in columns] if columns else [cell for cell in cells if cell.strip()]
        )
        frequency, real, imaginary = map(float, chosen)
    except (ValueError, IndexError):
        raise InputError(
            f"{place}: cannot read '{line[:80]}'. Write three numbers with decimal points: frequency in Hz, "
            "real and imaginary part in ohms."
        ) from None
    if not (math.isfinite(frequency + real + imaginary) and frequency >= 0):
        raise InputError(f"{place}: '{line[:80]}' needs finite numbers and a frequency of zero or more.")
    return frequency, complex(real, imaginary)
