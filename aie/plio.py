"""The text and CSV files that AMD's simulator reads and writes at a PLIO port, and packet headers."""

import csv
import re
from dataclasses import dataclass
from functools import cache
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from twin.models.errors import InputError

MAX_VALUES = 20_000_000
_BEATS_AT_ONCE = 65_536
_NANOSECONDS = {"ps": 1e-3, "ns": 1.0, "us": 1e3, "ms": 1e6, "s": 1e9}
_COMMAND = re.compile(r"(DATA|STALL)(?::\s*(\d{1,18}))?")


def packet_header(packet_id: int, source: tuple[int, int] | None = None, packet_type: int = 0) -> int:
    """The header word of a packet from a tile (column, row), or from the fabric."""
    column, row = source or (0x7F, 0x1F)
    word = packet_id | packet_type << 12 | row << 16 | column << 21
    return word | (1 - word.bit_count() % 2) << 31


@dataclass(frozen=True)
class PlioData:
    """One entry for each value."""

    values: NDArray[np.float64]
    last: NDArray[np.bool_]
    """Set on the final value of a beat that has TLAST."""
    times_ns: NDArray[np.float64]
    """NaN where the file has no timestamps."""
    stalls: NDArray[np.int64]
    """Idle fabric cycles before the value."""


class _Beats:
    def __init__(self, path: Path, hexadecimal: bool) -> None:
        self.path, self.hexadecimal, self.line, self.stall = path, hexadecimal, 0, 0
        self.columns: tuple[list[float], list[bool], list[float], list[int]] = ([], [], [], [])

    def error(self, text: str) -> InputError:
        return InputError(f"{self.path}, line {self.line}: {text}")

    def number(self, text: str) -> float:
        try:
            return float(int(text, 16) if text.lower().startswith("0x") else text)
        except (ValueError, OverflowError):
            raise self.error(f"'{text}' is not a number. Write numbers like -3, 0.25 or 2.5e-04.") from None

    def add(self, texts: list[str], last: bool, time_ns: float, repeats: int = 1) -> None:
        values, lasts, times, stalls = self.columns
        count = len(texts) * repeats
        if len(values) + count > MAX_VALUES:
            raise self.error(f"The file holds more than {MAX_VALUES:,} values. Split it.")
        if count:
            values += [
                self.number(f"0x{text.lower().removeprefix('0x')}" if self.hexadecimal else text)
                for text in texts
            ] * repeats
            lasts += ([False] * (len(texts) - 1) + [last]) * repeats
            times += [time_ns] * count
            stalls += [self.stall] + [0] * (count - 1)
            self.stall = 0


def read_plio(path: Path, value_bits: int = 32, hexadecimal: bool = False) -> PlioData:
    """A .csv file is read as CSV, any other as text. `value_bits` gives TKEEP its meaning."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"Cannot read {path}: {error}. Give a PLIO file saved as UTF-8 text.") from None
    if not hexadecimal and path.suffix.lower() != ".csv" and (values_alone := _plain_numbers(lines)):
        return values_alone
    beats = _Beats(path, hexadecimal)
    if path.suffix.lower() == ".csv":
        _read_csv(lines, beats, value_bits)
    else:
        _read_text(lines, beats)
    values, last, times_ns, stalls = beats.columns
    if not values:
        raise InputError(f"{path} holds no values. Give one beat a line.")
    return PlioData(np.array(values), np.array(last), np.array(times_ns), np.array(stalls))


def _plain_numbers(lines: list[str]) -> PlioData | None:
    """Most files hold nothing else, and are read ten times faster at once than line by line."""
    try:
        values = np.fromiter(map(float, chain.from_iterable(map(str.split, lines))), np.float64)
    except ValueError:
        return None
    count = len(values)
    if not 0 < count <= MAX_VALUES:
        return None
    return PlioData(values, np.zeros(count, bool), np.full(count, np.nan), np.zeros(count, np.int64))


def _read_text(lines: list[str], beats: _Beats) -> None:
    last, time_ns = False, np.nan
    for beats.line, line in enumerate(lines, 1):
        match line.split():
            case [word] if word.upper() == "TLAST":
                last = True
            case ["T", time, unit] if unit in _NANOSECONDS:
                time_ns = beats.number(time) * _NANOSECONDS[unit]
            case [_, *_] as texts:
                beats.add(texts, last, time_ns)
                last = False


def _read_csv(lines: list[str], beats: _Beats, value_bits: int) -> None:
    header: list[str] = []
    for beats.line, line in enumerate(lines, 1):
        try:
            row = [cell.strip() for cell in next(csv.reader([line], skipinitialspace=True), [])]
        except csv.Error as error:
            raise beats.error(f"{error}. Give one beat a line.") from None
        if not any(row) or row[0].upper().startswith("COMMENT"):
            continue
        if not header:
            header = [cell.upper() for cell in row]
            if not {"CMD", "D"} <= set(header) <= {"CMD", "D", "TLAST", "TKEEP", "TIME_NS", ""}:
                raise beats.error(
                    f"'{line[:60]}' is not a PLIO header. Write CMD, D, TLAST, TKEEP, with commas."
                )
            continue
        if any(cell and name == "" for cell, name in zip(row, header + [""] * len(row), strict=False)):
            raise beats.error(
                f"'{line[:60]}' has more cells than the header has names. Add a D for each value."
            )
        cells = dict(zip(header, row, strict=False))
        if not (command := _COMMAND.fullmatch(cells.get("CMD", "").upper())):
            raise beats.error(
                f"'{cells.get('CMD', '')}' is no command. Write DATA, DATA:n, STALL:n or COMMENT."
            )
        repeats = int(command[2] or 1)
        if command[1] == "STALL":
            beats.stall += repeats
            continue
        texts = [cell for name, cell in zip(header, row, strict=False) if name == "D"]
        last = bool(beats.number(cells.get("TLAST") or "0"))
        keep = beats.number(cells.get("TKEEP") or "-1")
        if last and 0 <= keep < 2**16:
            # TKEEP counts only with TLAST, and in whole 32-bit words.
            texts = texts[: max(1, -(-int(keep).bit_length() // 4)) * 32 // value_bits]
        while last and texts and not texts[-1]:
            texts.pop()
        if not last and len(texts) < header.count("D"):
            raise beats.error(f"'{line[:60]}' has too few values. Only a beat with TLAST may be short.")
        beats.add(texts, last, beats.number(cells.get("TIME_NS") or "nan"), repeats)


def format_plio(
    samples: ArrayLike,
    as_csv: bool = False,
    per_beat: int = 1,
    times_ns: ArrayLike | None = None,
    last: bool = False,
) -> str:
    """Samples are rows, and `times_ns` has their shape. `last` ends each with TLAST, as a short beat needs."""
    rows = np.atleast_2d(samples)
    times = None if times_ns is None else np.reshape(times_ns, rows.shape)
    count, width = rows.shape
    ends = np.arange(count)[:, None] * width + np.append(np.arange(per_beat, width, per_beat), width)
    lasts = np.zeros(ends.shape, bool)
    lasts[:, -1] = last or width % per_beat
    first_times = None if times is None else times[:, ::per_beat].ravel()
    return format_beats(rows.ravel(), ends.ravel(), lasts.ravel(), first_times, per_beat, as_csv)


def format_beats(
    values: NDArray[np.generic],
    ends: NDArray[np.int64],
    lasts: NDArray[np.bool_],
    times_ns: NDArray[np.float64] | None,
    per_beat: int,
    as_csv: bool,
    hexadecimal: bool = False,
) -> str:
    """For each beat: where it ends among the values, whether it has TLAST, and its time."""
    size = values.itemsize
    if hexadecimal:
        values, style = values.view(f"uint{8 * size}"), f"%0{2 * size}x"
    else:
        style = "%d" if values.dtype.kind != "f" else "%.9e" if size <= 4 else "%.16e"
    stamp = "" if times_ns is None else ", %.3f" if as_csv else "T %d ps\n"

    @cache
    def template(count: int, last: bool) -> str:
        if not as_csv:
            return stamp + ("TLAST\n" if last else "") + f"{style} " * count + "\n"
        keep = "-1" if count == per_beat else hex((1 << count * size) - 1)
        return (
            ", ".join(["DATA:1", *[style] * count, *[""] * (per_beat - count), f"{last:d}", keep])
            + stamp
            + "\n"
        )

    columns = ["CMD", *["D"] * per_beat, "TLAST", "TKEEP", *(["TIME_NS"] if stamp else [])]
    texts, starts = [", ".join(columns) + "\n"] if as_csv else [], np.append(0, ends[:-1])
    # One formatting of many beats is several times quicker than one for each.
    for first in range(0, len(ends), _BEATS_AT_ONCE):
        beats = slice(first, first + _BEATS_AT_ONCE)
        start, counts = starts[first], ends[beats] - starts[beats]
        cells = values[start : ends[beats][-1]].astype(object)
        if times_ns is not None and as_csv:
            cells = np.insert(cells, ends[beats] - start, times_ns[beats])
        elif times_ns is not None:
            cells = np.insert(cells, starts[beats] - start, np.rint(times_ns[beats] * 1000))
        texts.append("".join(map(template, counts.tolist(), lasts[beats].tolist())) % tuple(cells))
    return "".join(texts)
