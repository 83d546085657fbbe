"""The wake that a user's table of wake or impedance gives between the bunches."""

from functools import lru_cache
from pathlib import Path

from twin.bunches.beam_tables import CouplingTable
from twin.models.bunches.wakes import Wake, from_impedance_table, from_wake_table
from twin.models.errors import InputError
from twin.models.tables import read_coupling
from twin.models.tables.impedance import ImpedanceTable
from twin.models.tables.wake import WakeTable


def tabulated_wake(table: CouplingTable, buckets: int, bucket_s: float, tune: float) -> Wake:
    return _wake_of(read_coupling(Path(table.file), table.plane), table, buckets, bucket_s, tune)


# A check asks hundreds of times, and a wide table has millions of lines. A file that has changed gives a new `read`.
@lru_cache(maxsize=32)
def _wake_of(
    read: WakeTable | ImpedanceTable, table: CouplingTable, buckets: int, bucket_s: float, tune: float
) -> Wake:
    longitudinal = table.plane == "z"
    if isinstance(read, WakeTable):
        if read.time_s[-1] < bucket_s:
            raise InputError(
                f"{table.file}: the wake ends after {read.time_s[-1] * 1e9:.3g} ns, before the next bucket at "
                f"{bucket_s * 1e9:.3g} ns, so it couples no bunches. Give the long-range wake."
            )
        return from_wake_table(read.time_s, read.wake, buckets, bucket_s, tune, longitudinal)
    lowest_hz = min(tune % 1, -tune % 1) / (buckets * bucket_s)
    if read.frequency_hz[0] > lowest_hz and read.ohms[0].real > 0.5 * read.ohms.real.max() > 0:
        raise InputError(
            f"{table.file}: the impedance is large where the table starts, at {read.frequency_hz[0]:g} Hz, and the "
            f"beam has lines down to {lowest_hz:g} Hz. Extend the table, or describe a wall by beam.wall."
        )
    return from_impedance_table(read.frequency_hz, read.ohms, buckets, bucket_s, tune, longitudinal)
