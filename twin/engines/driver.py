"""Runs the blocks' data functions on a schedule."""

from typing import Any

import numpy as np
from numba.core.errors import NumbaError

from twin.engines.driver_source import MADE, READ, ROW, Call, Topology, driver_kernel
from twin.engines.record import Record
from twin.models.block import CHUNK_TURNS, Block
from twin.models.errors import InputError
from twin.models.graph import Logs, no_rows
from twin.models.jit import is_compiled


class Driver:
    """With `pause`, the kernel returns after each controller step, so that an agent can act from outside."""

    def __init__(self, record: Record, pause: bool = False) -> None:
        self._loop = loop = record.loop
        timed = list(loop.processing.values())
        ring_of = {block.name: number for number, block in enumerate(timed, start=1)}
        makers = [
            loop.maker_of_words_leaving(loop.latch),
            *map(loop.maker_of_words_entering, loop.processing),
        ]
        self._reads = [ring_of[maker.name] if maker else 0 for maker in makers]
        """For each log, the ring that its rows refer to."""
        self.controller_ring = ring_of["controller"]
        probes = [tuple(loop.probes(block)) for block in (*loop.analogue, *timed)]
        steps = map(_compiled_step, (*loop.analogue, *timed))
        calls = tuple(map(Call, steps, probes, [0] * len(loop.analogue) + self._reads[1:]))
        split, pause_after = len(loop.analogue), self.controller_ring - 1 if pause else None
        self.kernel = driver_kernel(Topology(calls[:split], calls[split:], self._reads[0], pause_after))

        words = 2 << (min(loop.turns, CHUNK_TURNS) - 1).bit_length()
        self._rings = [np.empty((words, loop.width_of(maker))) for maker in (None, *timed)]
        if not loop.analogue:
            self._rings[0].fill(0)
        self._logs = [no_rows()]
        self._counters = np.zeros((len(self._rings), 3), np.int64)
        self._fixed = (
            self._counters,
            record.turn_clock,
            loop.actuator.output_delay_fs,
            tuple(block.state for block in (*loop.analogue, *timed)),
            (np.zeros(loop.width_of(makers[0])), *(np.zeros(block.width) for block in loop.analogue[:-1])),
            tuple(record.series[probe.name].values for each in probes for probe in each),
        )
        self.arguments: tuple[Any, ...] = ()
        """The kernel's, for the current chunk."""

    def load(self, logs: Logs, until_turn: int) -> None:
        """Take the next chunk's schedule."""
        counters = self._counters.tolist()
        waiting, latches = self._logs[0][counters[0][ROW] :], logs.left[self._loop.latch]
        self._logs = [np.concatenate([waiting, latches]) if len(waiting) else latches]
        self._logs += [logs.entered[stage] for stage in self._loop.processing]
        self._counters[:, ROW] = 0
        for ring, words in enumerate(self._rings):
            made = counters[ring][MADE]
            read = (counters[log][READ] for log, reads in enumerate(self._reads) if reads == ring)
            oldest, newest = min(read, default=made), made + len(self._logs[ring]) if ring else until_turn
            if newest - oldest >= len(words):
                self._rings[ring] = np.zeros((1 << (newest - oldest).bit_length(), words.shape[1]))
                kept = np.arange(oldest, made)
                self._rings[ring][kept % len(self._rings[ring])] = words[kept % len(words)]
        self.arguments = (until_turn, *self._fixed, tuple(self._rings), tuple(self._logs))

    def run(self) -> None:
        try:
            self.kernel(*self.arguments)
        except NumbaError as error:
            raise InputError(
                f"A block cannot be compiled. Its state may hold only numbers, arrays and tuples of them, and its "
                f"step may make no arrays; the event engine takes anything. Numba says:\n{error}"
            ) from error


def _compiled_step(block: Block) -> Any:
    if not is_compiled(block.step):
        raise InputError(
            f"Block '{block.name}' is plain Python. Use --engine event, or decorate its step with "
            "twin.models.jit.kernel."
        )
    return block.step
