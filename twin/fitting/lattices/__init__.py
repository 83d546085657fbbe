"""From a lattice or a Twiss table to the scenario of that ring."""

from pathlib import Path

from twin.fitting.lattices.lattice import Lattice, Optics
from twin.fitting.lattices.toolbox import read_with_toolbox
from twin.fitting.lattices.twiss_tables import read_table, read_twiss
from twin.models.errors import InputError
from twin.progress import progress_bar

__all__ = ["Lattice", "Optics", "read_lattice", "read_twiss"]

_MOST_BYTES = 500_000_000
_PROGRAMS = (".seq", ".madx", ".mad", ".lte", ".lat", ".repr")


@progress_bar(doing="Computing the optics")
def read_lattice(path: str | Path, variable: str | None = None) -> Lattice:
    """A pyAT lattice, an Xsuite line, or a Twiss table. `variable` picks one of several rings in a file."""
    path = Path(path)
    ending = path.suffix.lower()
    if not path.is_file():
        raise InputError(f"{path}: there is no such file. Name a pyAT lattice or a Twiss table.")
    if path.stat().st_size > _MOST_BYTES:
        raise InputError(
            f"{path} is over the limit of {_MOST_BYTES:,} bytes. Save a Twiss table with fewer columns."
        )
    if ending in _PROGRAMS:
        raise InputError(
            f"{path} is a program, which is not run here. Write its Twiss table, or load it with pyAT and save "
            "it as a MAT file."
        )
    if ending in (".m", ".mat") or (ending == ".json" and b'"mux"' not in path.read_bytes()):
        return read_with_toolbox(path, variable)
    if variable:
        raise InputError(f"--use {variable}: a Twiss table holds one ring only. Leave the option out.")
    return read_table(path)
