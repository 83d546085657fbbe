"""The closed set of timing primitives. Blocks compose them; the engines implement them and know no block.

A stage holds items. Items pass between stages by a handshake on a clock edge, at most one per edge. Latency
and credit take at least one edge, so a handshake sees only the state from before its edge, as registers do.
docs/timing.md states the rules in full.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from twin.models.clock import Clock

UNBOUNDED = 0

Windows = Sequence[tuple[int, int]]
"""Sorted, disjoint ranges; each includes its start and excludes its stop."""


class Pause(NamedTuple):
    """No item enters on edges `first + k * period + (0 ... length - 1)`, for any whole k."""

    period: int
    length: int
    first: int = 0


@dataclass(slots=True)
class Source:
    """Emits `beats` items on consecutive edges every `period_cycles`. If stalled, they wait in order.

    Each is tagged with its burst's number, which in a ring is the turn. Only beat `watched` carries data.
    """

    name: str
    clock: Clock
    period_cycles: int = 1
    beats: int = 1
    watched: int = 0
    first_cycle: int = 0


@dataclass(slots=True)
class Stage:
    """The one general primitive. The functions below name its common forms."""

    name: str
    clock: Clock
    """Items enter on its edges. They leave on the next stage's clock, or on this one at the end."""
    latency_cycles: int = 1
    """An item can leave on this many-th leaving edge strictly after its entry plus `delay_fs`."""
    delay_fs: int = 0
    capacity: int = UNBOUNDED
    credit_cycles: int = 1
    """A place can be filled again on this many-th entering edge strictly after its item left."""
    when_full: Literal["stall", "drop"] = "stall"
    """What becomes of an item that finds the stage full, or within its interval."""
    intervals: Sequence[int] = (1,)
    """Least cycles from each entry to the next, repeated."""
    emits: Sequence[int] = (1,)
    """Items that each entry turns into, repeated. One free place lets all of them in."""
    frame_items: int = 1
    """Store and forward: no item leaves before its whole frame has entered."""
    pauses: Sequence[Pause] = ()
    stalls_fs: Windows = ()
    """Times in which nothing enters."""
    lost_turns: Windows = ()
    """Watched items with these tags vanish at the entry, and count as dropped."""
    watched_only: bool = False
    """Other bunches' beats are discarded at the entry."""
    opens_fs: int = 0
    """Items that come earlier are discarded."""
    most_items: int = UNBOUNDED
    """Items that come after this many have entered are discarded."""
    after: Sequence[str] = ()
    """The stages that feed this one; by default the one listed before it.

    Naming several is a join, which takes one item from each at once. Stages that name the same feeders are a
    fork: they all get the item on one edge, and those that drop when full never hold it up.
    """
    depth_key: str = ""
    """The scenario key that sets `capacity`, for advice on sizing."""


Pipeline = Sequence[Source | Stage]
"""Each stage comes after those that feed it."""


def delay(name: str, clock: Clock, cycles: int = 1, delay_fs: int = 0, **more: Any) -> Stage:
    """Registers or a cable: takes an item on every edge and never fills."""
    return Stage(name, clock, cycles, delay_fs, **more)


def fifo(name: str, clock: Clock, depth: int, **more: Any) -> Stage:
    """A first-word-fall-through FIFO within one clock domain."""
    return Stage(name, clock, capacity=depth, **more)


def crossing(name: str, clock: Clock, depth: int, synchronisers: int = 2, **more: Any) -> Stage:
    """A Gray-pointer FIFO: each side learns of the other's move through its synchroniser flops."""
    return Stage(name, clock, synchronisers + 1, capacity=depth, credit_cycles=synchronisers + 1, **more)


def server(
    name: str, clock: Clock, latency_cycles: int, interval_cycles: int, capacity: int, **more: Any
) -> Stage:
    """A pipelined unit of work."""
    return Stage(name, clock, latency_cycles, capacity=capacity, intervals=(interval_cycles,), **more)


def slots(period: int, phase: int) -> tuple[Pause, ...]:
    """The pauses of a slotted server, which takes an item only on one edge of each period."""
    return (Pause(period, period - 1, phase + 1),)


def decimation(factor: int) -> tuple[int, ...]:
    """The `emits` that yield one item on every `factor`-th entry."""
    return (0,) * (factor - 1) + (1,)
