"""The fast engine: for each chunk of turns, first the schedule, then the data on that schedule."""

import numpy as np

from twin.engines import Options
from twin.engines.driver import Driver
from twin.engines.record import Record
from twin.engines.schedule import BATCH, Schedule
from twin.models.block import CHUNK_TURNS
from twin.models.errors import InputError
from twin.models.loop import Loop

# Freeing one large block teaches glibc to keep smaller ones. Otherwise it hands every episode's buffers back to the
# system, and faulting them in again takes longer than the episode.
np.empty(30 << 20, np.uint8)


class Episode:
    """A loop in mid-run. `pause` is that of `Driver`."""

    def __init__(self, loop: Loop, trace: bool = False, pause: bool = False) -> None:
        self.record = record = Record(loop, trace)
        # Longer batches are faster only while their rings are in the cache.
        batch = 120 if pause else BATCH
        self.schedule = Schedule(
            loop.graph, loop.processing, record.logged_entries, record.logged_exits, batch
        )
        self.driver = Driver(record, pause)
        self.until_turn = 0

    def next_chunk(self) -> int:
        """Make the next chunk ready to drive, and return its length: 0 at the episode's end."""
        loop = self.record.loop
        turns = min(CHUNK_TURNS, loop.turns - self.until_turn)
        if turns:
            loop.prepare(self.until_turn, turns)
            self.until_turn += turns
            logs = self.schedule.advance(self.until_turn)
            self.record.absorb(logs)
            self.driver.load(logs, self.until_turn)
        return turns


def simulate(loop: Loop, options: Options) -> Record:
    if options.waveform:
        raise InputError("The compiled engine writes no waveforms. Add --engine event or --engine rtl.")
    episode = Episode(loop, options.trace)
    while turns := episode.next_chunk():
        episode.driver.run()
        if options.progress:
            options.progress(turns)
    return episode.record.close(episode.schedule.finish())
