"""A pipeline resolved into its handshakes, and what every engine reports about it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.models.clock import Clock
from twin.models.errors import InputError, SimulationError, suggest
from twin.models.timing import UNBOUNDED, Pipeline, Stage

Rows = NDArray[np.int64]
"""A log of watched items, a row each, with the columns below."""
TIME, TURN, WORD, EMITTED = range(4)
"""When it moved; when it was sampled; its number at the last block that made it; 0 if nothing came of it."""
COLUMNS = 4


class Handshake(NamedTuple):
    """On one edge, an item leaves every feeder and enters every taker. The end of a branch has no taker."""

    clock: Clock
    feeders: tuple[int, ...]
    takers: tuple[int, ...]


class Counts(NamedTuple):
    """What happened in one stage. Latency and stalls are those of watched items."""

    items: int
    latency_sum_fs: int
    latency_min_fs: int
    latency_max_fs: int
    stall_cycles: int
    peak_fill: int
    """As the writing side sees it, so this depth is enough and one less is not. 0 if unbounded."""
    dropped: int
    first_drop_turn: int


@dataclass
class Logs:
    """Rows by stage name. A stage is logged if its name is a key."""

    entered: dict[str, Rows]
    left: dict[str, Rows]


def no_rows() -> Rows:
    return np.empty((0, COLUMNS), np.int64)


class Graph:
    def __init__(self, pipeline: Pipeline) -> None:
        self.nodes = list(pipeline)
        self.index: dict[str, int] = {}
        self.feeders: list[tuple[int, ...]] = []
        takers: dict[tuple[int, ...], tuple[int, ...]] = {}
        for number, node in enumerate(self.nodes):
            if node.name in self.index:
                raise InputError(f"Two stages are named '{node.name}'. Give each its own name.")
            feeders = self._feeders_of(number, node) if isinstance(node, Stage) else ()
            self.index[node.name] = number
            self.feeders.append(feeders)
            if feeders:
                takers[feeders] = (*takers.get(feeders, ()), number)
        fed = {feeder for feeders in takers for feeder in feeders}
        self.ends = [number for number in range(len(self.nodes)) if number not in fed]
        self.handshakes = [Handshake(self.nodes[to[0]].clock, feeders, to) for feeders, to in takers.items()]
        self.handshakes += [Handshake(self.nodes[end].clock, (end,), ()) for end in self.ends]
        self.exit = {feeder: handshake for handshake in self.handshakes for feeder in handshake.feeders}
        self._check_handshakes()

    def stage(self, number: int) -> Stage:
        node = self.nodes[number]
        assert isinstance(node, Stage)
        return node

    def path_to(self, name: str) -> list[Any]:
        """The source and the stages that a word passes, up to this one. At a join it is the first feeder's."""
        numbers = [self.index[name]]
        while feeders := self.feeders[numbers[-1]]:
            numbers.append(feeders[0])
        return [self.nodes[number] for number in reversed(numbers)]

    def check_for_deadlock(self, offering: list[bool], full: list[bool]) -> None:
        """Raise if, with nothing left to happen, items are on offer to a stage that stays full."""
        waits = [
            f"'{self.nodes[handshake.feeders[0]].name}' waits for room in '{self.nodes[taker].name}'"
            for handshake in self.handshakes
            for taker in handshake.takers
            if full[taker] and all(offering[feeder] for feeder in handshake.feeders)
        ]
        if waits:
            raise SimulationError(f"Deadlock: {'; '.join(waits)}. Deepen the last of these.")

    def _feeders_of(self, number: int, stage: Stage) -> tuple[int, ...]:
        if min(stage.latency_cycles, stage.credit_cycles, stage.frame_items, *stage.intervals) < 1:
            raise InputError(
                f"Stage '{stage.name}': latency, credit, interval and frame must each be at least 1."
            )
        if stage.capacity != UNBOUNDED and stage.frame_items > stage.capacity:
            raise InputError(
                f"{stage.depth_key or stage.name} = {stage.capacity}: a frame of {stage.frame_items} words never "
                f"fits into '{stage.name}', which would deadlock. Deepen it or shorten the frame."
            )
        if stage.pauses and sum(pause.length / pause.period for pause in stage.pauses) >= 1:
            raise InputError(f"Stage '{stage.name}': its pauses leave no edge free. Shorten them.")
        for name in stage.after:
            if name not in self.index:
                raise InputError(
                    f"Stage '{stage.name}' comes after unknown '{name}'. {suggest(name, self.index)}"
                )
        if number == 0:
            raise InputError(f"Stage '{stage.name}' has nothing before it. Start the pipeline with a source.")
        return tuple(self.index[name] for name in stage.after) if stage.after else (number - 1,)

    def _check_handshakes(self) -> None:
        for handshake in self.handshakes:
            for number in handshake.feeders + handshake.takers[1:]:
                # A stage may leave on any clock; a source, and the other takers of a fork, have no choice.
                bound = number in handshake.takers or not self.feeders[number]
                if bound and self.nodes[number].clock != handshake.clock:
                    raise InputError(
                        f"'{self.nodes[number].name}' shakes hands on clock '{handshake.clock.name}' but runs on "
                        f"'{self.nodes[number].clock.name}'. Put a crossing between them."
                    )
            for feeder in handshake.feeders:
                if self.exit[feeder] is not handshake:
                    raise InputError(
                        f"'{self.nodes[feeder].name}' feeds both a join and another stage. Fork it first."
                    )
