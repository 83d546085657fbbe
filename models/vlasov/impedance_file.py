"""A user's table of longitudinal impedance, for the Vlasov solver."""

from functools import lru_cache
from pathlib import Path

from twin.models.errors import InputError
from twin.models.tables import read_coupling
from twin.models.tables.impedance import ImpedanceTable
from twin.models.vlasov.impedance import TabulatedImpedance


def read_table(path: Path) -> TabulatedImpedance:
    if not isinstance(rows := read_coupling(path, "z"), ImpedanceTable):
        raise InputError(f"{path} holds a wake. Give beam.impedance_file an impedance against frequency.")
    return _interpolated(rows)


@lru_cache(maxsize=8)
def _interpolated(rows: ImpedanceTable) -> TabulatedImpedance:
    """Every episode asks again, and must get the same object to share its warmed-up bunch."""
    return TabulatedImpedance(rows.frequency_hz, rows.ohms)
