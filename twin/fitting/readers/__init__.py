"""From a file of any supported format to a `Measurement`."""

from dataclasses import replace
from pathlib import Path

from twin.fitting.measurement import Measurement
from twin.fitting.readers import accelerator, arrays, text
from twin.fitting.readers.options import ReadOptions
from twin.models.errors import InputError, suggest

__all__ = ["FORMATS", "ReadOptions", "read"]

_READERS = {"csv": text.read, "npy": arrays.read_numpy, "mat": arrays.read_mat, "hdf5": arrays.read_hdf5}
_ENDINGS = {
    **dict.fromkeys([".csv", ".tsv", ".txt", ".dat", ".prn"], "csv"),
    **dict.fromkeys([".h5", ".hdf5", ".hdf"], "hdf5"),
    ".npy": "npy",
    ".npz": "npy",
    ".mat": "mat",
    ".sdds": "lhc",
}
FORMATS = (*_READERS, *accelerator.TYPES)


def read(path: str | Path, options: ReadOptions | None = None) -> Measurement:
    path, options = Path(path), options or ReadOptions()
    source = path.resolve().name
    if path.is_dir():
        path = path / "run.h5"
    if not path.is_file():
        raise InputError(f"{path}: there is no such file. Name a file of turn-by-turn positions.")
    name = options.format.lower() if options.format else _ENDINGS.get(path.suffix.lower())
    if name is None:
        raise InputError(
            f"{path}: the ending '{path.suffix}' names no format that can be read. Save a spreadsheet as "
            f"CSV, or give --format, one of: {', '.join(FORMATS)}."
        )
    if name not in FORMATS:
        raise InputError(f"--format {name}: there is no such format. {suggest(name, FORMATS)}")
    reader = _READERS.get(name)
    return replace(reader(path, options) if reader else accelerator.read(path, name, options), source=source)
