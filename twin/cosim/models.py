"""The Python models as a bench uses them: one call at a time, whenever the HDL is ready."""

from collections import deque
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from twin.engines.record import Record
from twin.models.block import CHUNK_TURNS, Block, Word
from twin.models.jit import is_compiled


def stepper(block: Block, record: Record | None) -> Callable[[int, int, Word], Word]:
    """`step(turn, row, x) -> y` for a block, which stores its probes in that row unless the row is -1."""
    step: Any = block.step
    state, width = block.state, block.width
    if is_compiled(step):
        # Working out the state's type would cost more in each call than the step itself.
        word = numba.float64[::1]
        step = step.compile((numba.typeof(state), numba.int64, word, word))
    probes = [
        (record.series[probe.name].values, probe.of_input, slice(probe.first, probe.first + probe.columns))
        for probe in block.probes
        if record
    ]

    def call(turn: int, row: int, x: Word) -> Word:
        y = np.zeros(width)
        step(state, turn, x, y)
        if row >= 0:
            for values, of_input, columns in probes:
                values[row] = (x if of_input else y)[columns]
        return y

    return call


class Analogue:
    """Everything from the actuator's latch, through the beam, to the ADC's codes."""

    def __init__(self, record: Record) -> None:
        self._loop = loop = record.loop
        self._steps = [stepper(block, record) for block in loop.analogue]
        self._held = np.zeros(loop.width_of(loop.maker_of_words_leaving(loop.latch)))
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
