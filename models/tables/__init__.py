"""Tables of numbers in users' files: delimited text and SDDS, and the impedances and wakes that they hold."""

from functools import lru_cache
from pathlib import Path

from twin.models.tables.impedance import ImpedanceTable, impedance_of
from twin.models.tables.solver_tables import SolverTable, contents
from twin.models.tables.wake import WakeTable, wake_of


def read_coupling(path: Path, plane: str) -> ImpedanceTable | WakeTable:
    """A wake if the heading names a time or a distance, and else an impedance."""
    return _parsed(path, contents(path), plane)


@lru_cache(maxsize=16)
def _parsed(path: Path, content: bytes, plane: str) -> ImpedanceTable | WakeTable:
    table = SolverTable(path, content, plane)
    return wake_of(table) if "delay" in table.found else impedance_of(table)
