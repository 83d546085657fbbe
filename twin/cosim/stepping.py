"""The Python models as a cocotb bench uses them: one call at a time, whenever the HDL is ready."""

from collections import deque
from collections.abc import Callable

import numpy as np

from twin.cosim.model_calls import entry_for
from twin.engines.record import Record
from twin.models.block import CHUNK_TURNS, Block, Word


def stepper(block: Block, record: Record | None) -> Callable[[int, int, Word], Word]:
    """`step(turn, row, x) -> y` for a block, which stores its probes in that row unless the row is -1."""
    entries: dict[np.dtype[np.generic], Callable[..., int]] = {}

    def call(turn: int, row: int, x: Word) -> Word:
        y = np.zeros(block.width, block.dtype)
        if x.dtype not in entries:
            entries[x.dtype] = entry_for(block.step, block.state, turn, x, y)
        entries[x.dtype](block.state, turn, x, y)
        if record and row >= 0:
            record.probe(block, row, x, y)
        return y

    return call


class Analogue:
    """Everything from the actuator's latch, through the beam, to the ADC's codes."""

    def __init__(self, record: Record) -> None:
        self._loop = loop = record.loop
        self._steps = [stepper(block, record) for block in loop.analogue]
        self._held = loop.blank_latches()[0]
        self._latches: deque[tuple[int, Word]] = deque()
        self._delay_fs = loop.actuator.output_delay_fs
        self.turn = 0
        """The next to be sampled."""
        self.decided_fs = loop.turn_clock.time_fs(0) - self._delay_fs
        """Only words that are latched before this time reach the next turn."""

    def latch(self, time_fs: int, word: Word) -> None:
        self._latches.append((time_fs, word))

    def advance(self) -> Word:
        """Run the next turn, and return its four ADC codes."""
        loop, turn = self._loop, self.turn
        if turn % CHUNK_TURNS == 0:
            loop.prepare(turn, min(CHUNK_TURNS, loop.turns - turn))
        while self._latches and self._latches[0][0] < self.decided_fs:
            self._held = self._latches.popleft()[1]
        word = self._held
        for step in self._steps:
            word = step(turn, turn, word)
        self.turn += 1
        self.decided_fs = loop.turn_clock.time_fs(self.turn) - self._delay_fs
        return word
