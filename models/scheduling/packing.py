"""Fills the scheduler's tables from a graph.

From one episode to the next only the clocks' phases and the places of pauses change. All else is packed once.
"""

import struct
from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import accumulate, chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.models.graph import Graph
from twin.models.scheduling.edges import pack_clock
from twin.models.scheduling.layout import (
    HANDSHAKE,
    ITEM_FIELDS,
    NEVER,
    PROGRESS,
    SOURCE,
    STAGE,
    HandshakeRow,
    ProgressRow,
    SourceRow,
    StageRow,
    Tables,
)
from twin.models.scheduling.link_entry import link_entry
from twin.models.scheduling.skipping import NO_SKIPPING, drops_when_full, plan_skipping
from twin.models.timing import UNBOUNDED, Source, Stage

_SPARE_PLACES = 8
"""Behind the last ring, so that the rows of `items` are not a power of two apart, which would thrash the cache."""


class _Form(NamedTuple):
    """What is the same about a stage in every episode."""

    latency_cycles: int
    delay_fs: int
    capacity: int
    credit_cycles: int
    drops: bool
    intervals: tuple[int, ...]
    emits: tuple[int, ...]
    frame_items: int
    watched_only: bool
    opens_fs: int
    most_items: int
    # How many pauses, stalls and ranges of lost turns it has.
    pauses: int
    stalls: int
    losses: int
    # What its place in the graph decides.
    changes_clock: bool
    renumbers: bool
    logs_entry: bool
    logs_exit: bool


class _Fixed(NamedTuple):
    stages: NDArray[np.int64]
    """A `StageRow` each."""
    progress: NDArray[np.int64]
    handshakes: NDArray[np.int64]
    lists: list[int]
    """What follows the stages' pauses, stalls and lost turns in `Tables.lists`."""
    places: int
    """In all rings."""


def pack(
    graph: Graph, renumbering: Collection[str], entries: Collection[str], exits: Collection[str], batch: int
) -> Tables:
    """`renumbering` stages make words of their own. `entries` and `exits` are logged.

    Each ring holds at least `batch` items, which is about how many a handshake works out at a time.
    """
    sources, followed = _sources(graph, entries, exits)
    forms: list[_Form] = []
    clocks: list[int] = []
    windows: list[int] = []
    for number, node in enumerate(graph.nodes):
        stage = node if isinstance(node, Stage) else Stage(node.name, node.clock)
        leaving_clock, clock = graph.exit[number].clock, pack_clock(stage.clock)
        changes_clock = leaving_clock is not stage.clock and leaving_clock != stage.clock
        clocks += clock + (pack_clock(leaving_clock) if changes_clock else clock)
        for pause in stage.pauses:
            windows += pause.period, pause.length, -pause.first % pause.period
        if stage.stalls_fs or stage.lost_turns:
            windows += chain(*stage.stalls_fs, *stage.lost_turns)
        form = _Form(
            stage.latency_cycles,
            stage.delay_fs,
            # The link's entry keeps the fill of the FIFO that it follows.
            UNBOUNDED if followed and stage is followed[0] else stage.capacity,
            stage.credit_cycles,
            stage.when_full == "drop",
            tuple(stage.intervals),
            tuple(stage.emits),
            stage.frame_items,
            stage.watched_only,
            stage.opens_fs,
            stage.most_items,
            len(stage.pauses),
            len(stage.stalls_fs),
            len(stage.lost_turns),
            changes_clock,
            stage.name in renumbering,
            stage.name in entries,
            stage.name in exits,
        )
        forms.append(form)
    ends = tuple((handshake.feeders, handshake.takers) for handshake in graph.handshakes)
    fixed = _fixed(tuple(forms), ends, len(windows), batch)
    stages = np.concatenate([_array(clocks).reshape(len(forms), -1), fixed.stages], axis=1)
    return Tables(
        np.frombuffer(stages, STAGE),
        np.frombuffer(fixed.handshakes, HANDSHAKE),
        _array(windows + fixed.lists),
        np.frombuffer(fixed.progress.copy(), PROGRESS),
        np.array(sources, SOURCE),
        np.empty((len(ITEM_FIELDS), fixed.places + _SPARE_PLACES), np.int64),
        link_entry(followed),
    )


def _sources(
    graph: Graph, entries: Collection[str], exits: Collection[str]
) -> tuple[list[SourceRow], tuple[Stage, Stage] | None]:
    """Their rows, and the one FIFO and link, if any, that `link_entry` follows beat by beat."""
    rows, followed = [], None
    for number, source in enumerate(graph.nodes):
        if not isinstance(source, Source):
            continue
        plan, follows = plan_skipping(graph, number), False
        if plan == NO_SKIPPING and not followed and (behind := drops_when_full(graph, number)):
            follows = source.name not in exits and behind[0].name not in entries
            followed = behind if follows else None
        fifo = next(iter(graph.exit[number].takers), number)
        bursts = source.period_cycles, source.beats, source.watched, source.first_cycle
        rows.append(SourceRow(number, *bursts, follows, fifo, plan))
    return rows, followed


@lru_cache(maxsize=8)
def _fixed(
    forms: tuple[_Form, ...],
    ends: tuple[tuple[tuple[int, ...], tuple[int, ...]], ...],
    all_windows: int,
    batch: int,
) -> _Fixed:
    """`ends` has the feeders and takers of each handshake. `all_windows` numbers come first in `Tables.lists`."""
    stages, progress, handshakes = [], [], []
    lists: list[int] = []
    ring = windows = 0
    for form in forms:
        row = _stage_row(form, ring, windows, all_windows + len(lists), batch)
        stages.append(row)
        progress.append(ProgressRow(row.pauses_end, row.stalls_end, row.emits, row.intervals))
        lists += form.emits + form.intervals
        ring, windows = ring + row.mask + 1, row.lost_end
    for feeders, takers in ends:
        coupled = any(
            not forms[other].drops or forms[other].pauses or forms[other].stalls for other in takers[1:]
        )
        start = all_windows + len(lists)
        handshakes.append(HandshakeRow(start, start + len(feeders), start + len(feeders + takers), coupled))
        lists += feeders + takers
    return _Fixed(_table(stages), _table(progress), _table(handshakes), lists, ring)


# A sweep changes a stage or two from point to point.
@lru_cache(maxsize=1024)
def _stage_row(form: _Form, ring: int, windows: int, emits: int, batch: int) -> StageRow:
    """Its ring starts at `ring`. In `Tables.lists`, its pauses start at `windows` and its emits at `emits`."""
    most_emitted = max(1, *form.emits)
    places = 1 << (max(form.capacity, form.frame_items, batch) + most_emitted + 1).bit_length()
    irregular = form.emits != (1,) or len(form.intervals) > 1 or form.frame_items > 1
    pauses_end, stalls_end, lost_end = accumulate(
        (windows + 3 * form.pauses, 2 * form.stalls, 2 * form.losses)
    )
    intervals = emits + len(form.emits)
    return StageRow(
        latency_cycles=form.latency_cycles,
        delay_fs=form.delay_fs,
        capacity=form.capacity,
        credit_cycles=form.credit_cycles,
        interval=form.intervals[0],
        frame_items=form.frame_items,
        opens_fs=form.opens_fs,
        most_items=form.most_items or NEVER,
        ring=ring,
        mask=places - 1,
        most_emitted=most_emitted,
        converts=form.delay_fs > 0 or form.changes_clock,
        drops=form.drops,
        watched_only=form.watched_only,
        renumbers=form.renumbers,
        irregular=irregular,
        gated=bool(form.watched_only or form.opens_fs or form.most_items or form.losses),
        waits=bool(form.pauses or form.stalls),
        regular=not (irregular or (form.drops and form.intervals[0] > 1)),
        logs_entry=form.logs_entry,
        logs_exit=form.logs_exit,
        pauses=windows,
        pauses_end=pauses_end,
        stalls_end=stalls_end,
        lost_end=lost_end,
        emits=emits,
        emits_end=intervals,
        intervals=intervals,
        intervals_end=intervals + len(form.intervals),
    )


def _table(rows: Sequence[Sequence[int]]) -> NDArray[np.int64]:
    return _array([*chain.from_iterable(rows)]).reshape(len(rows), -1)


def _array(numbers: list[int]) -> NDArray[np.int64]:
    """Several times faster than NumPy's own conversion, which a short episode would notice."""
    return np.frombuffer(bytearray(struct.pack(f"{len(numbers)}q", *numbers)), np.int64)
