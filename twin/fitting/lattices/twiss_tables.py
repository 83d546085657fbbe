"""Twiss tables: TFS from MAD-X and its relatives, and all four formats that Xsuite writes."""

import io
import json
import math
import re
from collections.abc import Iterable, Mapping
from itertools import dropwhile
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from twin.fitting.lattices.lattice import ELECTRON_GEV, Lattice, Optics, main_rf
from twin.models.errors import InputError

Tables = tuple[Mapping[str, object], Mapping[str, ArrayLike]]
"""The figures of the whole ring, and the columns."""

_HEADING = re.compile(r"^(?!#).*\bmu[xy]\b", re.IGNORECASE)


def read_twiss(path: Path) -> dict[str, Optics]:
    """A table's optics by plane, as in `fit(read("shift.sdds"), optics=read_twiss(Path("ring.tfs")))`."""
    return read_table(path).optics


def read_table(path: Path) -> Lattice:
    try:
        headers, columns = _tables(Path(path))
        numbers = {
            key.lower(): float(each)
            for key, each in headers.items()
            if isinstance(each, float | int | np.number)
        }
        return _lattice(Path(path).name, numbers, {key.lower(): each for key, each in columns.items()})
    except InputError:
        raise
    except Exception as error:  # The parsers let through whatever a malformed line provokes.
        reason = (
            f"it has no {str(error).upper()}"
            if isinstance(error, KeyError)
            else str(error).strip().rstrip(".")
        )
        raise InputError(
            f"{path} is not a twiss table: {reason}. It needs the tunes Q1 and Q2 (or QX and QY), and the columns "
            "NAME, MUX and MUY."
        ) from None


def _tables(path: Path) -> Tables:
    import h5py
    import tfs

    if not path.stat().st_size:
        raise ValueError("it is empty")
    if h5py.is_hdf5(path):
        with h5py.File(path, "r") as file:
            group = file if "columns" in file else next(iter(file.values()))
            attrs, columns = (
                {key: each[()] for key, each in group[name].items()} for name in ("attrs", "columns")
            )
            return attrs, columns
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        first = file.readline()
        if first.lstrip().startswith("{"):
            document = json.loads(first + file.read())
            return document.get("attrs", document), document.get("columns", document)
        if first.startswith("# TwissTable"):
            return json.loads(file.readline().partition("=")[2]), _csv_columns(file)
    table = tfs.read(path, validate=None)
    return table.headers, dict(table)


def _csv_columns(lines: Iterable[str]) -> dict[str, ArrayLike]:
    """From the heading on, with any usual separator. Rows without a value are left out."""
    import pandas as pd

    rows = list(dropwhile(lambda line: not _HEADING.search(line), lines))
    if not rows:
        raise KeyError("mux")
    text = io.StringIO("".join(row for row in rows if row.strip(' ,;"\t\n')))
    separator = max(",;\t", key=rows[0].count)
    table = pd.read_csv(text, sep=separator, skipinitialspace=True, na_filter=False)
    return {str(name).strip(): column for name, column in table.items()}


def _lattice(source: str, numbers: dict[str, float], columns: dict[str, ArrayLike]) -> Lattice:
    def first_of(*keys: str) -> float | None:
        return next((numbers[key] for key in keys if numbers.get(key) and math.isfinite(numbers[key])), None)

    names, optics, chromaticity = np.char.strip(np.asarray(columns["name"]).astype(str)).tolist(), {}, {}
    for plane, number in (("x", 1), ("y", 2)):
        if (phases := columns.get(f"mu{plane}", columns.get(f"mu{number}"))) is not None:
            betas = columns.get(f"bet{plane}", columns.get(f"beta{number}{number}", []))
            tune = first_of(f"q{plane}") or numbers[f"q{number}"]
            optics[plane] = Optics.along(source, tune, names, phases, betas)
            chromaticity[plane] = first_of(f"dq{plane}", f"dq{number}") or 0.0
    if not optics:
        raise KeyError("mux")
    energy_gev, mass_gev = first_of("energy"), first_of("mass") or ELECTRON_GEV
    if "p0c" in numbers and "gamma0" in numbers:
        energy_gev = numbers["p0c"] * 1e-9 / numbers.get("beta0", 1)
        mass_gev = energy_gev / numbers["gamma0"]
    second, third, fourth = (first_of(f"synch_{order}", f"rad_int_i{order}") or 0.0 for order in (2, 3, 4))
    volts_mv, frequencies_mhz = (np.asarray(columns.get(key, [0]), float) for key in ("volt", "freq"))
    frequency_mhz, voltage_kv = main_rf(volts_mv * 1e3, frequencies_mhz)
    return Lattice(
        source=source,
        optics=optics,
        energy_gev=energy_gev,
        circumference_m=first_of("length", "line_length", "circumference"),
        momentum_compaction=first_of("momentum_compaction_factor", "alfa", "alfap"),
        chromaticity=chromaticity,
        rf_frequency_mhz=frequency_mhz,
        rf_voltage_kv=voltage_kv,
        synchrotron_tune=first_of("qs"),
        radiation_integrals=(second, third, fourth) if second else None,
        mass_gev=mass_gev,
    )
