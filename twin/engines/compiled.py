"""The fast engine: for each chunk of turns, first the schedule, then the data on that schedule."""

from twin.engines import Options
from twin.engines.driver import Driver
from twin.engines.record import Record
from twin.engines.schedule import Schedule
from twin.models.block import CHUNK_TURNS
from twin.models.errors import InputError
from twin.models.loop import Loop


class Episode:
    """A loop in mid-run. `pause` is that of `Driver`."""

    def __init__(self, loop: Loop, trace: bool = False, pause: bool = False) -> None:
        self.record = record = Record(loop, trace)
        self.schedule = Schedule(loop.graph, loop.processing, record.logged_entries, record.logged_exits)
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
