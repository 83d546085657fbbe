"""Between a PLIO's file and the 32-bit words that cross the port."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from twin.aie.adf.design import FabricPort, as_bytes
from twin.aie.adf.machine import WORD
from twin.aie.adf.project import Project
from twin.aie.plio import format_beats, read_plio
from twin.models.errors import InputError


def as_words(content: bytes, cycle: int) -> NDArray[np.void]:
    """Padded with zeros to a whole word, and offered from this cycle on."""
    values = np.frombuffer(content + bytes(-len(content) % 4), np.uint32)
    words = np.zeros(len(values), WORD)
    words["cycle"], words["value"] = cycle, values
    return words


def read_words(
    project: Project, port: FabricPort, cycle: int, scratch: Path | None = None
) -> NDArray[np.void]:
    """The input's whole file. `scratch` is where main() may have just written it."""
    if not port.file:
        raise InputError(f"The input '{port.name}' has no file. Give input_plio::create one.")
    if not (path := project.data_file(port.file, scratch, exact=True)):
        place = f"in {project.data}" if project.data else "near the graph"
        raise InputError(
            f"The input '{port.name}' reads '{port.file}', which is not {place}. Name its folder with --data."
        )
    if port.binary:
        return as_words(path.read_bytes(), cycle)
    size = np.dtype(port.format).itemsize
    data = read_plio(path, 8 * size, hexadecimal=port.hexadecimal)
    format_ = f"uint{8 * size}" if port.hexadecimal else port.format
    words = as_words(as_bytes(data.values, format_, str(path)), cycle)
    ends = np.flatnonzero(data.last)
    words["flags"][((ends + 1) * size - 1) // 4] = 1
    waits = np.flatnonzero(data.stalls)
    words["flags"][waits * size // 4] += 2 * np.minimum(data.stalls[waits], 2**31 - 1).astype(np.uint32)
    return words


def values_of(port: FabricPort, words: NDArray[np.void]) -> NDArray[np.generic]:
    content = words["value"].tobytes()
    size = np.dtype(port.format).itemsize
    return np.frombuffer(content[: len(content) // size * size], port.format)


def file_content(port: FabricPort, words: NDArray[np.void], clock_mhz: float) -> bytes:
    """As AMD's simulator writes it: each beat with its time, and with TLAST if it has that."""
    if port.binary:
        return bytes(words["value"].tobytes())
    values, beat_words = values_of(port, words), port.width_bits // 32
    # A beat ends when it is full, at TLAST, and with the last word.
    numbers, is_last = np.arange(1, len(words) + 1), words["flags"] & 1 == 1
    packet_starts = np.maximum.accumulate(np.append(0, numbers * is_last))[:-1]
    closing = np.flatnonzero(
        is_last | ((numbers - packet_starts) % beat_words == 0) | (numbers == len(words))
    )
    # A value of 64 bits on a narrower port is written with its second word.
    ends, firsts = np.unique(4 * (closing + 1) // values.itemsize, return_index=True)
    closing, ends = closing[firsts][ends > 0], ends[ends > 0]
    times_ns = np.rint(words["cycle"][closing] * 1e6 / clock_mhz) / 1000
    per_beat, is_csv = max(4 * beat_words // values.itemsize, 1), port.file.lower().endswith(".csv")
    return format_beats(values, ends, is_last[closing], times_ns, per_beat, is_csv, port.hexadecimal).encode()
