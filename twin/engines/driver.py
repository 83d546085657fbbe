"""Runs the blocks' data functions on a schedule."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from numba.core.errors import NumbaError

from twin.engines.driver_source import Call, Topology, driver_kernel
from twin.engines.edges import packed_clock
from twin.engines.rings import Rings
from twin.engines.schedule import Schedule
from twin.models.block import CHUNK_TURNS, Block
from twin.models.errors import InputError
from twin.models.graph import Logs
from twin.models.jit import is_compiled


class Driver:
    """`calls` and `states` are those of the loop's `stepped` blocks, and `series` those of their probes."""

    def __init__(
        self,
        rings: Rings,
        calls: list[Call],
        states: tuple[Any, ...],
        series: tuple[Any, ...] = (),
        pause_ring: int | None = None,
    ) -> None:
        self._rings, loop = rings, rings.loop
        split = len(loop.analogue)
        topology = Topology(tuple(calls[:split]), tuple(calls[split:]), tuple(rings.reads), pause_ring)
        self.kernel = driver_kernel(topology)
        clock, delay_fs = packed_clock(loop.turn_clock), loop.actuator.output_delay_fs
        self._fixed = (rings.counters, clock, delay_fs, states, rings.signals, series)

    def chunks(self, schedule: Schedule) -> Iterator[tuple[int, Logs, tuple[Any, ...]]]:
        """Makes each chunk ready, and gives its length, its logs and the kernel's arguments for it."""
        rings, loop = self._rings, self._rings.loop
        for first_turn in range(0, loop.turns, CHUNK_TURNS):
            until_turn = min(first_turn + CHUNK_TURNS, loop.turns)
            loop.prepare(first_turn, until_turn - first_turn)
            logs = schedule.advance(until_turn)
            rings.load(logs, until_turn, schedule.holding())
            yield (
                until_turn - first_turn,
                logs,
                (until_turn, *self._fixed, tuple(rings.words), tuple(rings.logs)),
            )


def compiled_step(block: Block) -> Any:
    if not is_compiled(block.step):
        raise InputError(
            f"Block '{block.name}' is plain Python. Use --engine event, or decorate its step with "
            "twin.extending.kernel."
        )
    return block.step


@contextmanager
def compiling() -> Iterator[None]:
    try:
        yield
    except NumbaError as error:
        raise InputError(
            f"A block cannot be compiled. Its state may hold only numbers, arrays and tuples of them, and its "
            f"step may make no arrays; the event engine takes anything. Numba says:\n{error}"
        ) from error
