"""The flat arrays that hold a graph, so that one compiled scheduler serves every pipeline.

Each class here names the fields of one table's rows, which kernels read as records.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twin.models.scheduling.edges import CLOCK
from twin.models.scheduling.link_entry import LinkEntry
from twin.models.scheduling.skipping import Skipping
from twin.models.simd import Untyped

NEVER = 2**62


class StageRow(NamedTuple):
    """What does not change while a stage runs. Its two clocks come before these fields."""

    latency_cycles: int
    delay_fs: int
    capacity: int
    credit_cycles: int
    interval: int
    """The first of its intervals."""
    frame_items: int
    opens_fs: int
    most_items: int
    ring: int
    """Where its items start in `Tables.items`."""
    mask: int
    """One less than the places in that ring."""
    most_emitted: int
    converts: bool
    """Items leave on another clock or after a delay, so edges are converted through times."""
    drops: bool
    watched_only: bool
    renumbers: bool
    """It makes words of its own."""
    irregular: bool
    """Entries and items differ in number, or intervals vary."""
    gated: bool
    """It may discard an item on purpose."""
    waits: bool
    """It has pauses or stalls."""
    regular: bool
    """With room, each entry makes one item."""
    logs_entry: bool
    logs_exit: bool
    # Each of the following is a place in `Tables.lists`.
    pauses: int
    pauses_end: int
    stalls_end: int
    lost_end: int
    emits: int
    emits_end: int
    intervals: int
    intervals_end: int
    speculative: bool = True
    """It runs as if it never filled. The schedule switches this off when that turns out to be wrong."""


class ProgressRow(NamedTuple):
    """How far a stage has come."""

    # The next of its stalls, lost turns, emits and intervals, in `Tables.lists`.
    stalls_at: int
    lost_at: int
    emits_at: int
    intervals_at: int
    # Items that it has made, that are on offer, and that have left.
    created: int = 0
    visible: int = 0
    left: int = 0
    entries: int = 0
    words: int = 0
    # The earliest edges for the next entry and the next exit.
    next_entry: int = 0
    next_exit: int = 0
    asked: int = 0
    """Of an irregular stage: the items for which an entry has asked for a place."""
    overfilled: int = 0
    # The next row and the last that it may fill in the log.
    entry_row: int = 0
    entry_rows_end: int = 0
    exit_row: int = 0
    exit_rows_end: int = 0
    # Those of `Counts`. The sum of the latencies is kept in two halves that cannot overflow.
    items: int = 0
    latency_high: int = 0
    latency_low: int = 0
    latency_min_fs: int = NEVER
    latency_max_fs: int = 0
    stall_cycles: int = 0
    peak_fill: int = 0
    dropped: int = 0
    first_drop_turn: int = -1


class HandshakeRow(NamedTuple):
    """Its feeders, then its takers, lie in `Tables.lists`."""

    feeders: int
    takers: int
    end: int
    coupled: bool
    """A taker other than the first can hold the handshake up."""


class SourceRow(NamedTuple):
    stage: int
    period: int
    beats: int
    watched: int
    first_cycle: int
    follows_link: bool
    """Its beats go through `Tables.link_entry`, which puts only the watched ones into the FIFO."""
    fifo: int
    """The stage that it feeds."""
    skipping: Skipping
    # The next beat to emit.
    turn: int = 0
    beat: int = 0


def _dtype(row: type[Untyped]) -> np.dtype[np.void]:
    kinds = {int: np.int64, bool: np.int64, float: np.float64}
    return np.dtype([(name, kinds.get(kind) or _dtype(kind)) for name, kind in row.__annotations__.items()])


STAGE = np.dtype([("clock", CLOCK), ("leaving_clock", CLOCK), *_dtype(StageRow).descr])
PROGRESS, HANDSHAKE, SOURCE = map(_dtype, (ProgressRow, HandshakeRow, SourceRow))

# The rows of `items`, in which each stage has a ring. Times end in FS; the others before the tags are edges.
# ASKED, kept by irregular stages, is the first edge on which anything came when this item was the next to be made.
ASKED, ENTERED, ENTERED_FS, READY, LEFT, LEFT_FS, CREDIT, TURN_TAG, WORD_TAG = ITEM_FIELDS = range(9)


class Tables(NamedTuple):
    stages: Untyped
    handshakes: Untyped
    lists: NDArray[np.int64]
    # Only the following change, and the stages' `speculative`.
    progress: Untyped
    sources: Untyped
    items: NDArray[np.int64]
    link_entry: LinkEntry
