"""A lattice's optics from a TFS twiss table, as MAD-X and its relatives write it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from twin.models.errors import InputError, suggest


@dataclass(frozen=True)
class Optics:
    """Of one plane."""

    source: str
    tune: float
    """With its whole part."""
    phases: dict[str, float]
    """From the start of the ring to each element, in turns of 2 pi. Names are in upper case."""
    betas_m: dict[str, float]

    def element(self, name: str, option: str) -> str:
        if name.upper() not in self.phases:
            nearest = suggest(name, (each.lower() for each in self.phases))
            raise InputError(f"{option} {name}: {self.source} has no such element. {nearest}")
        return name.upper()

    def advance_deg(self, start: str, end: str) -> float:
        """Downstream from one element to another, across the end of the table if need be."""
        advance = self.phases[end] - self.phases[start]
        return 360 * ((advance if advance >= 0 else advance + self.tune) % 1)


def read_twiss(path: Path) -> dict[str, Optics]:
    """By plane."""
    import tfs

    try:
        if not path.stat().st_size:
            raise ValueError("it is empty")
        table = tfs.read(path, validate=None)
        headers = {key.upper(): value for key, value in table.headers.items()}
        columns = {str(name).upper(): table[name] for name in table.columns}
        names = [str(name).upper() for name in columns["NAME"]]
        planes = {}
        for plane, number in (("x", 1), ("y", 2)):
            phases = columns.get(f"MU{plane.upper()}", columns.get(f"MU{number}"))
            betas = columns.get(f"BET{plane.upper()}", columns.get(f"BETA{number}{number}", []))
            if phases is not None:
                tune = float(headers[f"Q{number}"])
                phases, betas = np.asarray(phases, float).tolist(), np.asarray(betas, float).tolist()
                if not np.isfinite([tune, *phases, *betas]).all():
                    raise ValueError("some values are not finite")
                planes[plane] = Optics(
                    path.name,
                    tune,
                    dict(zip(names, phases, strict=True)),
                    dict(zip(names, betas, strict=False)),
                )
        if not planes:
            raise KeyError("MUX")
    except Exception as error:  # tfs lets through whatever a malformed line provokes.
        reason = f"it has no {error}" if isinstance(error, KeyError) else str(error).strip().rstrip(".")
        raise InputError(
            f"--twiss {path} is not a twiss table: {reason}. It needs the headers Q1 and Q2, and the columns "
            "NAME, MUX and MUY."
        ) from None
    return planes
