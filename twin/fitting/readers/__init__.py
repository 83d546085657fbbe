"""From a file of any supported format to a `Measurement`."""

import re
from dataclasses import replace
from pathlib import Path

from twin.fitting.measurement import Measurement
from twin.fitting.readers import accelerator, arrays, columns
from twin.fitting.readers.options import ReadOptions
from twin.models.errors import InputError, suggest
from twin.progress import progress_bar

__all__ = ["FORMATS", "ReadOptions", "read"]

_READERS = {"csv": columns.read_text, "sdds": columns.read_elegant} | dict.fromkeys(arrays.KINDS, arrays.read)
_ENDINGS = dict.fromkeys([".csv", ".tsv", ".txt", ".dat", ".prn"], "csv") | arrays.ENDINGS | {".sdds": "lhc"}
_SIGNATURES = {
    "psb": rb"SDDS.*name=acqStampMilli",
    "lhc": rb"SDDS.*name=nbOfCapBunches",
    "sps": rb"SDDS.*name=(MonNames|nbOfTurns)",
    "sdds": rb"SDDS\d",
    "ascii": rb"\W*#SDDSASCIIFORMAT|(#[^\n]*\n)*[01] +[A-Za-z]\S* +([-+.\deE]+ +){32}",
    "madng": rb"@.*\n\* +name .* eidx",
    "ptc": rb"@.*\n#segment",
}
FORMATS = (*_READERS, *accelerator.TYPES)


@progress_bar(doing="Reading the positions")
def read(path: str | Path, options: ReadOptions | None = None) -> Measurement:
    """The turn-by-turn positions in a file, for `fit`.

    Example:
        measurement = read("shift.csv", ReadOptions(x=["CH1"]))

    Args:
        path: A file in any format that `twin fit` takes, or the folder of a run.
        options: What the file leaves open. They are named as the options of `twin fit` are.
    """
    path, options = Path(path), options or ReadOptions()
    source, path = path.resolve().name, path / "run.h5" if path.is_dir() else path
    if not path.is_file():
        raise InputError(f"{path}: there is no such file. Name a file of turn-by-turn positions.")
    with path.open("rb") as file:
        start = file.read(1 << 16)
    signed = next(
        (name for name, pattern in _SIGNATURES.items() if re.match(pattern, start, re.DOTALL)), None
    )
    name = (options.format or signed or _ENDINGS.get(path.suffix.lower(), "")).lower()
    if not name:
        raise InputError(
            f"{path}: the ending '{path.suffix}' names no format that can be read. Save a spreadsheet as "
            f"CSV, or give --format, one of: {', '.join(FORMATS)}."
        )
    if name not in FORMATS:
        raise InputError(f"--format {name}: there is no such format. {suggest(name, FORMATS)}")
    return replace(_READERS.get(name, accelerator.read)(path, replace(options, format=name)), source=source)
