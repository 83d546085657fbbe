"""Lattices that pyAT reads: its own MAT, M and JSON files, and Xsuite's lines."""

import io
import re
import warnings
from contextlib import redirect_stdout
from itertools import takewhile
from pathlib import Path

import numpy as np

from twin.fitting.lattices.lattice import Lattice, Optics, main_rf
from twin.models.errors import InputError

_CALL = re.compile(r"(^\s*at\w+|,\s*struct)\(")


def read_with_toolbox(path: Path, variable: str | None) -> Lattice:
    if path.suffix.lower() == ".m":
        _refuse_code(path)
    # pyAT prints and warns about details of single magnets, thousands of times for some rings.
    with warnings.catch_warnings(record=True) as caught, redirect_stdout(io.StringIO()):
        warnings.simplefilter("always")
        try:
            lattice = _lattice(path, variable)
        except InputError:
            raise
        except Exception as error:  # Its parsers let through whatever another kind of file provokes.
            raise InputError(
                f"{path}: pyAT cannot work out this ring ({type(error).__name__}: {str(error).rstrip('.')}). Check "
                "that at.load_lattice reads it and that it is stable. If it holds several, name one with --use."
            ) from None
    for warning in caught:
        if re.search("skipped|Unknown class", str(warning.message)):
            raise InputError(f"{path}: pyAT would leave out an element: {warning.message} Mend or remove it.")
    return lattice


def _refuse_code(path: Path) -> None:
    """pyAT evaluates each argument as Python. Without a call, that can do no harm."""
    lines = path.read_text(encoding="utf-8", errors="replace").split("\n")[2:]
    for number, line in enumerate(takewhile(lambda each: not each.startswith("};"), lines), 3):
        if re.search(r"\(|__", _CALL.sub("", line)):
            raise InputError(
                f"{path}, line {number}: this is code, not an element with plain values. Run the file in MATLAB, "
                "and save the ring with atwritem or as a MAT file."
            )


def _lattice(path: Path, variable: str | None) -> Lattice:
    import at

    ring = at.load_lattice(path, **({"use": variable} if variable else {}))
    cavities = [each for each in ring if isinstance(each, at.RFCavity)]
    frequency_mhz, voltage_kv = main_rf(
        [each.Voltage * 1e-3 for each in cavities], [each.Frequency * 1e-6 for each in cavities]
    )
    ring, cells = ring.disable_6d(copy=True), ring.periodicity
    _, whole, along = ring.get_optics(refpts=range(len(ring) + 1), get_chrom=True)
    first, second, third, fourth, _ = (
        cells * float(each) for each in ring.get_radiation_integrals(twiss=along)
    )
    names, optics = [each.FamName for each in ring] * cells, {}
    for column, plane in enumerate("xy"):
        *phases, tune = along.mu[:, column] / (2 * np.pi)
        around = np.ravel(phases + tune * np.arange(cells)[:, None])
        optics[plane] = Optics.along(
            path.name, float(cells * tune), names, around, np.tile(along.beta[:-1, column], cells)
        )
    return Lattice(
        source=path.name,
        optics=optics,
        energy_gev=ring.energy * 1e-9,
        circumference_m=float(ring.circumference),
        momentum_compaction=first / float(ring.circumference),
        chromaticity={
            plane: cells * float(each) for plane, each in zip("xy", whole.chromaticity, strict=False)
        },
        rf_frequency_mhz=frequency_mhz,
        rf_voltage_kv=voltage_kv and cells * voltage_kv,
        radiation_integrals=(second, third, fourth) if second else None,
        mass_gev=ring.energy * 1e-9 / ring.gamma,
    )
