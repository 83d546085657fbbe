"""The fast engine: for each chunk of turns, first the schedule, then the data on that schedule."""

import numpy as np

from twin.engines import Options
from twin.engines.driver import Driver, compiled_step, compiling
from twin.engines.driver_source import Call
from twin.engines.record import Record
from twin.engines.rings import Rings
from twin.engines.schedule import Schedule
from twin.models.block import CHUNK_TURNS
from twin.models.errors import InputError
from twin.models.loop import Loop

# Freeing one large block teaches glibc to keep smaller ones. Otherwise it hands every episode's buffers back to the
# system, and faulting them in again takes longer than the episode.
np.empty(30 << 20, np.uint8)


def simulate(loop: Loop, options: Options) -> Record:
    if options.waveform:
        raise InputError("The compiled engine writes no waveforms. Add --engine event or --engine rtl.")
    record = Record(loop, options.trace)
    schedule = Schedule(loop.graph, loop.processing, record.logged_entries, record.logged_exits)
    rings = Rings(loop, places=2 << (min(loop.turns, CHUNK_TURNS) - 1).bit_length())
    calls = [Call(compiled_step(block), tuple(loop.probes(block))) for block in loop.stepped]
    series = tuple(record.series[probe.name].values for call in calls for probe in call.probes)
    driver = Driver(rings, calls, tuple(block.state for block in loop.stepped), series)
    with compiling():
        for turns, logs, arguments in driver.chunks(schedule):
            record.absorb(logs)
            driver.kernel(*arguments)
            if options.progress:
                options.progress(turns)
    return record.close(schedule.finish())
